"""`nightly` and `nightly:DATE`."""

import contextlib
import datetime

from runner.builds import published
from runner.builds.catalog import DoesNotFit
from runner.builds.patch.wheel import KnownWheel
from runner.builds.spec import ReadyKind, Resolution, Spec
from runner.errors import InputError, listing
from runner.model.build import PinnedTorch


class Nightly(ReadyKind):
    name, forms = "nightly", "nightly, nightly:2026-12-01"
    can_be_bisected = is_published = True

    def parse(self, typed: str) -> Spec | None:
        return Spec(typed, self) if typed == self.name else super().parse(typed)

    def checked(self, value: str) -> str:
        for layout in ("%Y-%m-%d", "%Y%m%d"):
            with contextlib.suppress(ValueError):
                return datetime.datetime.strptime(value, layout).date().isoformat()
        raise InputError(f"'nightly:{value}' has no valid date.", "Write it as in nightly:2026-12-01.")

    def default_name(self, spec: Spec, pinned: PinnedTorch) -> str:
        return spec.text

    def resolve(self, spec: Spec, run: Resolution) -> PinnedTorch:
        catalog, platform = run.catalog, run.platform
        if not (dates := list(published.nightlies(catalog))):
            remedy = "Check --cuda and TORCH_AB_NIGHTLY_INDEX."
            raise InputError(f"{catalog.nightly_index.url} lists no torch nightly.", remedy)
        if spec.value and spec.value not in dates:
            near = [*[d for d in dates if d < spec.value][:1], *[d for d in dates if d > spec.value][-1:]]
            remedy = f"The nearest: {listing(f'nightly:{date}' for date in near)}."
            raise InputError(f"The index has no nightly of {spec.value}; it keeps about 60.", remedy)
        fitting = {d: wheel for d, wheel in published.nightlies(catalog, platform).items() if spec.value in ("", d)}
        # A Python that PyTorch has dropped still has old nightlies, and those are not what was asked for.
        if not fitting or (not spec.value and next(iter(fitting)) not in dates[:3]):
            raise DoesNotFit(f"{spec} has no wheel for {platform}.")
        for date, wheel in fitting.items():
            if spec.value or not run.needs_vision or published.matching_vision(wheel.version, catalog, platform):
                if not spec.value and date != dates[0]:
                    lacks = "no torchvision yet" if dates[0] in fitting else f"no wheel for {platform}"
                    catalog.say_once(f"The nightly of {dates[0]} has {lacks}, so `nightly` is that of {date}.")
                pinned = published.pin_nightly(wheel, catalog, platform)
                return pinned if spec.value else pinned.replace(notes=published.on_its_age(wheel, catalog))
        raise DoesNotFit(f"No nightly has a torchvision for {platform}.")

    def source(self, pinned: PinnedTorch, run: Resolution) -> KnownWheel | None:
        commit = pinned.commit and run.catalog.torch_repository.find(pinned.commit)
        return KnownWheel(pinned, commit) if commit else None
