"""Which values may be shown and stored."""

import shlex

import pytest

from runner.model.harmless import shown_arguments, shown_env
from runner.model.program import Program

HARMLESS = """
    A= HEAD=1 USE_TOKEN=false N=224 LR=1e-4 EPS=0.00001 X=4096 X=50000 BATCH_SIZE=1234 MAX_TOKENS=4097 KEY_DIM=64
    SHAPE=1x3x224x224 X=[8,16] MEM=512MiB DTYPE=torch.bfloat16 DEVICE=cuda:1 CUDA_VISIBLE_DEVICES=0,1
    ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX512_CORE_AMX CUBLAS_WORKSPACE_CONFIG=:4096:8 'CFLAGS=-g -O0'
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True,max_split_size_mb:128 'TORCH_CUDA_ARCH_LIST=8.0;9.0+PTX'
    MALLOC_TRIM_THRESHOLD_=4294967296 CMAKE_BUILD_TYPE=Release BLAS=MKL CMAKE_POLICY_VERSION_MINIMUM=3.5
    NUMBER=12345 HIDDEN=11008 OPS=sigmoid,leaky_relu,conv2d X=resnet50 X=vit_b_16 X=bert-base-uncased X=torch
    KMP_AFFINITY=granularity=fine,compact,1,0
"""
WITHHELD = """
    X=sunshine X=4821 X=4111111111111111 SIZE=4111111111111111 X=555-0142 X=10.0.0.7 X=48.8584 PIN=1000 CVV=123
    DB_PASSWORD=default PIN_CODE=12 ACCOUNT_NUMBER=12345 APIKEY=256 PYTHONPATH=/home/ada X=1,sunshine
    ATEN_CPU_CAPABILITY=sunshine 'CFLAGS=-O2 -DKEY=sunshine' PYTORCH_CUDA_ALLOC_CONF=backend:sunshine X=٤٨٢
    CARD_NUMBER=4417123456 X=resnet50-acme PASSWORD=relu X=gpt48213
"""


@pytest.mark.parametrize(("assignments", "is_shown"), [(HARMLESS, True), (WITHHELD, False)])
def test_a_variable_is_shown_only_if_it_is_known_to_be_harmless(assignments, is_shown):
    for name, value in (word.split("=", 1) for word in shlex.split(assignments)):
        assert shown_env({name: value}) == {name: value if is_shown else "***"}


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("lr=0.1 --sizes 1234 5678 --dtype=float16 -vv --fp16 -n 7", None),
        ("--data rows.csv --pin-memory --token-count 12", None),
        ("--user ada --host=db7 4821", "--user *** --host=*** ***"),
        ("--password --sunshine --n 3", "--password *** --n 3"),
        ("--pin 12 --key=rows.csv", "--pin *** --key=***"),
        ("-psunshine --x9Kq2 c3Vuc2hpbmU= abcd== db.user=ada", "*** *** *** *** db.user=***"),
    ],
)
def test_arguments_keep_their_options_and_harmless_values(given, shown):
    program = Program(kind="script", entries=(), arguments=given.split(), own_names=["rows.csv"])
    assert shown_arguments(program) == (shown or given).split()
