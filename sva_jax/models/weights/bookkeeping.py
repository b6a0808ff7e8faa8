"""What training scripts save beside the weights, such as a best accuracy or their arguments."""

from typing import Any

BOOKKEEPING = (
    *(
        f"numpy.{core}.multiarray.{n}"
        for core in ("core", "_core")
        for n in ("scalar", "_reconstruct")
    ),
    *("numpy.dtype", "numpy.ndarray", "argparse.Namespace", "pathlib.PosixPath"),
    *("pathlib.WindowsPath", "pathlib._local.PosixPath", "pathlib._local.WindowsPath"),
    *(
        "collections.defaultdict",
        "builtins.dict",
        "builtins.list",
        "builtins.int",
        "builtins.float",
    ),
    *("builtins.frozenset", "builtins.range"),
)


class Ignored:
    """Is built in place of any of those, and does nothing."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        pass
