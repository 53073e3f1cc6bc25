"""Which values of variables and arguments are known to be harmless. Every other one is withheld."""

import re
from collections.abc import Callable, Iterator, Mapping

from runner.model.program import Program
from runner.model.terms import is_a_term

# What a report has in place of a withheld value.
HIDDEN = "***"
# Gives what stands in for a withheld value.
StandIn = Callable[[str], str]

_SWITCH = re.compile(r"[01]?|true|false|on|off|yes|no|none", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+)(?:\.(\d+))?(?:e[+-]?\d{1,3}|[kmgt]i?b?|ms|s|%)?", re.IGNORECASE | re.ASCII)
# The last word of a name under which a number is an amount, and not a code.
_AMOUNT = re.compile(
    r"[bchkmnw]|(size|shape|batch|dim|len|length|width|height|channel|feature|layer|hidden|count|iter|iteration|step"
    r"|epoch|repeat|rep|run|round|call|sample|thread|worker|job|byte|element|row|col|column|seed|warmup|threshold"
    r"|limit|capacity|timeout|second|tol|rate|lr|mb|max|min)(e?s)?|tokens|numel|memory|mem|time"
)
# Under such a name even a small number or a common word may be a secret.
_CREDENTIAL = re.compile(
    r"\w*(pass(word|wd|phrase|code)?|secret|token|key|credential|auth)|pw|pwd|pin|puk|otp|cvv|cvc|code|salt|id|account"
)
_MOST_DIGITS_OF_ANY_NUMBER, _MOST_DIGITS_OF_AN_AMOUNT = 3, 12
_COMPILER_FLAG = (
    r"-(O[0-3sgz]|Ofast|g[0-3]?|m(arch|tune|cpu)=(native|x86-64(-v\d)?|znver\d|haswell|skylake(-avx512)?)"
    r"|m(no-)?(avx(2|512[a-z]{1,5})?|fma|sse[\d.]{0,3})|W(no-)?(error|all|extra)|DNDEBUG"
    r"|f(no-)?(fast-math|math-errno|omit-frame-pointer|unroll-loops|tree-vectorize|inline|lto|openmp|PIC))"
)
_ALLOCATOR_SETTING = r"[a-z_.]{3,40}[:=](\d{1,12}|0\.\d{1,3}|True|False|true|false|auto|native|cudaMallocAsync)"
_ISA = r"(default|all|sse4_?[12]|avx(2|512|10)?(_(core|vnni|bf16|fp16|amx|e\d|\d|512))*|neon|sve\d{0,3}|vsx|zvector)"
# From the names of tuning variables to the shapes of their values.
_TUNING = {
    r"ATEN_CPU_CAPABILITY|(ONEDNN|DNNL)_MAX_CPU_ISA|(MKL|FBGEMM)_ENABLE_INSTRUCTIONS|MKL_CBWR": _ISA,
    r"(ONEDNN|DNNL)_DEFAULT_FPMATH_MODE": r"strict|any|f16",
    r"PYTORCH_(CUDA_|HIP_)?ALLOC_CONF|MALLOC_CONF|GLIBC_TUNABLES": rf"{_ALLOCATOR_SETTING}([,:]{_ALLOCATOR_SETTING})*",
    r"CUBLAS_WORKSPACE_CONFIG": r"(:\d{1,6}:\d{1,2})+",
    r"CUDA_MODULE_LOADING": r"lazy|eager",
    r"OMP_(WAIT_POLICY|PROC_BIND|PLACES|SCHEDULE)": r"active|passive|close|spread|cores|threads|static|dynamic|guided",
    r"KMP_AFFINITY": r"((granularity=)?(fine|core|thread|compact|scatter|balanced|none|disabled|verbose|\d),?)+",
    r"KMP_BLOCKTIME|GOMP_SPINCOUNT": r"infinite|\d{1,9}",
    r"MKL_THREADING_LAYER|ATEN_THREADING": r"gnu|intel|sequential|tbb|omp|native",
    r"TORCH_LOGS": r"([+-]?(dynamo|inductor|aot|dynamic|graph(_breaks|_code)?|recompiles|guards|output_code),?)+",
    r"TORCHINDUCTOR_MAX_AUTOTUNE_\w+_BACKENDS": r"((aten|triton|cpp|cutlass),?)+",
    r"MPLBACKEND": r"agg|pdf|svg",
    r"TORCH_CUDA_ARCH_LIST": r"(\d{1,2}\.\da?(\+PTX)?[; ]?){1,20}",
    r"CMAKE_BUILD_TYPE": r"Release|RelWithDebInfo|MinSizeRel",
    r"BLAS": r"MKL|OpenBLAS|BLIS|Eigen|ATLAS|FLAME|Generic|NVPL|vecLib",
    r"CC|CXX": r"(gcc|g\+\+|clang(\+\+)?|cc|c\+\+)(-\d{1,2})?",
    r"\w*FLAGS": rf"{_COMPILER_FLAG}( +{_COMPILER_FLAG})*",
}
_OPTION = re.compile(r"--|-([a-zA-Z])\1{0,3}|--[a-z]{1,20}\d{0,2}([-_.][a-z]{1,20}\d{0,2}){0,6}")
_SETTING = re.compile(r"[a-z]{1,20}([_.][a-z]{1,20}){0,6}")


def is_harmless(name: str, value: str) -> bool:
    """`name` is that of the variable or the option, and may be empty."""
    if _SWITCH.fullmatch(value):
        return True
    shapes = (shape for names, shape in _TUNING.items() if re.fullmatch(names, name))
    if any(re.fullmatch(shape, value, re.IGNORECASE | re.ASCII) for shape in shapes):
        return True
    if names_a_credential(name):
        return False
    words = _words_of(name)
    # Beside another word, as in CARD_NUMBER, a number is a code.
    is_an_amount = words == ["number"] or bool(_AMOUNT.fullmatch(words[-1]))
    items = re.split(r", ?|(?<=\d)x(?=\d)", value.strip("()[],"))
    return all(_SWITCH.fullmatch(item) or is_a_term(item) or _is_plain(item, is_an_amount) for item in items)


def shown_env(env: Mapping[str, str], stand_in: StandIn = lambda value: HIDDEN) -> dict[str, str]:
    return {name: value if is_harmless(name, value) else stand_in(value) for name, value in env.items()}


def shown_arguments(program: Program, stand_in: StandIn = lambda value: HIDDEN) -> list[str]:
    """One word for each of the program's arguments. An option keeps its name, as in `--token=***`."""
    return [start + (stand_in(value) if value else "") for start, value in split_arguments(program)]


def split_arguments(program: Program) -> Iterator[tuple[str, str]]:
    """Each argument as the start that may be shown and the rest that is withheld. Either can be empty."""
    option = ""
    for word in program.arguments:
        name, equals, value = word.partition("=")
        # What follows `--password` is its value, whatever it looks like.
        is_a_value = names_a_credential(option) and not equals
        if _OPTION.fullmatch(name) and not is_a_value:
            start = name + equals
            option = "" if equals else name
        elif _SETTING.fullmatch(name) and value.strip("=") and not option:
            start = name + equals
        else:
            start, name, value = "", option, word
            option = "" if is_a_value else option
        is_its_own = value in program.own_names and not names_a_credential(name)
        yield (word, "") if is_its_own or is_harmless(name, value) else (start, value)


def _words_of(name: str) -> list[str]:
    return re.findall(r"[a-z]+", name.lower()) or [""]


def names_a_credential(name: str) -> bool:
    """`--key-dim` and `--pin-memory` name none."""
    words = _words_of(name)
    ends_in_an_amount = len(words[-1]) > 1 and _AMOUNT.fullmatch(words[-1])
    return not ends_in_an_amount and any(map(_CREDENTIAL.fullmatch, words))


def _is_plain(text: str, is_an_amount: bool) -> bool:
    """Any other number may be a PIN, an account or a telephone."""
    if not (number := _NUMBER.fullmatch(text)):
        return False
    digits = number[1] + (number[2] or "")
    if len(digits) > _MOST_DIGITS_OF_AN_AMOUNT:
        return False
    if is_an_amount or len(digits) <= _MOST_DIGITS_OF_ANY_NUMBER:
        return True
    return is_round(digits)


def is_round(digits: str) -> bool:
    """Such as 50000, 0.0001, 4096 and 3072."""
    return len(digits.strip("0")) <= 2 or len(f"{int(digits):b}".strip("0")) <= 3
