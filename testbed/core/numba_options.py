"""numba's one private option that the compiled loops use."""

import pkgutil


def _has_option(name: str) -> bool:
    try:
        return hasattr(pkgutil.resolve_name("numba.core.cpu:CPUTargetOptions"), name)
    except (ImportError, AttributeError):
        return False


NO_REFERENCE_COUNTS = {"_nrt": False} if _has_option("_nrt") else {}
"""For code that allocates nothing. Under a numba that lacks it, that code is slower, but right."""
