"""`read_records`."""

from sva_jax.files import PathLike, local_path
from sva_jax.runs.eps import eps_in_levels
from sva_jax.runs.outcomes import Outcome
from sva_jax.runs.store import Record, SettingKey, read_manifest, stored_records

_MAY_BE_ABSENT = ("content", "scores", "damaged_video", "route", "queries", "ssim", "inherited")


def read_records(folder: PathLike, *more: PathLike) -> list[Record]:
    """One dict for each clip and setting of these runs, ready for `pandas.DataFrame`.

    Beside the stored keys, each has `run` (its folder), `dataset`, `eps_in_levels`, `outcome` and
    `robust`. What an earlier release did not store is None.
    """
    records = []
    for path in dict.fromkeys(map(local_path, (folder, *more))):
        manifest, seen = read_manifest(path), set()
        is_8_bit = manifest["experiment"]["pixels"] == "uint8"
        for record in stored_records(path, manifest):
            if (place := (record["video"], SettingKey.of(record))) not in seen:  # on two hosts
                seen.add(place)
                outcome = Outcome.of(record, record)
                records.append(
                    {
                        "run": str(path),
                        "dataset": manifest["dataset"],
                        **record,
                        **{key: record.get(key) for key in _MAY_BE_ABSENT},
                        "eps_in_levels": eps_in_levels(record["eps"], is_8_bit),
                        "outcome": outcome.name,
                        "robust": bool(outcome.robust),
                    }
                )
    return records
