"""A clip that is fooled within a small budget is fooled within any larger one."""

from collections import defaultdict

from sva_jax.evaluation.plan import Plan, Setting
from sva_jax.methods.fewest import Fewest
from sva_jax.methods.stepper import Stepper
from sva_jax.runs.store import Record, SettingKey


class Heritage:
    """The records that can stand for larger budgets than their own, by video, model and method."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._heirs = {one.key[:2] for one in plan.settings if self._stops_at_first_success(one)}
        self._records: dict[tuple[str, ...], list[Record]] = defaultdict(list)

    def add(self, record: Record) -> None:
        series = SettingKey.of(record)[:2]
        if series in self._heirs and "inherited" not in record and self._leaves_no_goal(record):
            self._records[record["video"], *series].append(record)

    def record_for(self, position: int, column: int) -> Record | None:
        """That of the smallest budget within this setting's, under this setting's name."""
        video, key = self._plan.videos[position].name, self._plan.settings[column].key
        within = [
            record
            for record in self._records.get((video, *key[:2]), ())
            if record["num_frames"] <= key.num_frames and record["eps"] <= key.eps
        ]
        if not within:
            return None
        record = min(within, key=SettingKey.of)
        own = {name: value for name, value in record.items() if name != "version"}
        return own | key._asdict() | {"inherited": {n: record[n] for n in ("num_frames", "eps")}}

    def forget(self, video: str) -> None:
        for series in self._heirs:
            self._records.pop((video, *series), None)

    def _stops_at_first_success(self, setting: Setting) -> bool:
        """Any other method is also asked how far it gets, or with how few frames."""
        method = setting.method
        stops = isinstance(method, Stepper) and method.without_early_stop() != method
        return stops and not (isinstance(method, Fewest) or self._plan.config.spends_whole_effort)

    def _leaves_no_goal(self, record: Record) -> bool:
        """Whether its further attacks have succeeded too, for a larger budget might help them."""
        attacks = [record, *(record[name] for name in ("top5", "unaware") if name in record)]
        is_format_1 = "content" not in record  # which made no further attacks
        return not is_format_1 and all(attack["success"] for attack in attacks)
