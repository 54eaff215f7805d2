"""Which late and corrected extracts a history can take into its past, and which others must be replayed with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from dbt_smartlake.config.modes import DatedExtracts
from dbt_smartlake.config.run import instant
from dbt_smartlake.errors import ValidationFailed
from dbt_smartlake.sources.modes.base import ModeContext
from dbt_smartlake.sources.modes.partition_contents import Part, PartitionContents
from dbt_smartlake.state.extract_times import ExtractTimes

#: Beside the extracts' entries: those that were there when the table came to this mode are among them.
_BEGUN = "begun"


@dataclass
class LateExtracts:
    mode: DatedExtracts
    now: ModeContext
    times: ExtractTimes
    extracts: Mapping[datetime, Part]
    contents: PartitionContents
    #: Whether what `pick` gave has loaded extracts among it, and must go in whole.
    replays: bool = False
    #: Those that the table goes on without.
    left_out: list[datetime] = field(default_factory=list)

    def pick(self, late: Sequence[datetime], since: str | None) -> list[datetime]:
        """`late` are the new extracts that are not after the newest load."""
        now, done = self.now, self.now.processed.entries
        if since and _BEGUN not in done:
            late = self._begin(late, instant(since))
        loaded = [part for part in self.extracts.values() if part.key in done]
        changes = self.contents.changes(loaded) if self.mode.changed_extracts == "load" else []
        corrected = [instant(change.part.key) for change in changes]
        wanted = sorted([*late, *corrected])
        for time in list(wanted):
            if obstacle := self._obstacle(time, wanted):
                what = "has changed since it was loaded" if time in corrected else "is late"
                problem = f"{self.extracts[time].label} in {now.main.source.name} {what}, and {obstacle[0]}."
                if not now.confirmed:
                    raise ValidationFailed(problem, f"{obstacle[1]} To go on without it, {now.how_to_confirm}.")
                now.lake.log(f"{problem} Going on without it.")
                self._leave_out([time])
                wanted.remove(time)
        needed = self.times.to_load(wanted, are_whole=now.closes_missing_keys) if wanted else []
        self.replays = needed != wanted or not now.closes_missing_keys
        self.contents.take_as_whole([self.extracts[time] for time in needed])
        return needed

    def _begin(self, late: Sequence[datetime], since: datetime) -> list[datetime]:
        """The files of the loads before the mode are not loaded again, and none of them stops the table."""
        now, older = self.now, [time for time in late if time <= since]
        if not now.position:
            unknown = [time for time in older if time not in self.times.whole]
            # A file that is dated among those loads was likely one of them, loaded some hours after its date.
            if not self._is_backfill:
                unknown = [time for time in unknown if time < min(self.times.whole, default=time)]
            lost = [time for time in unknown if self._obstacle(time, unknown)]
            older = [time for time in older if time not in unknown or time in lost]
            if lost:
                now.lake.log(f"{now.model_name}: {len(lost)} extracts from before this mode cannot go into its past.")
        self._leave_out(older)
        now.processed.add({_BEGUN: 1})
        # Until a load has stored the mode's position, there is no progress to add to.
        now.processed.refreshed = bool(now.position)
        return [time for time in late if time not in older]

    @property
    def _is_backfill(self) -> bool:
        return self.now.model_name in self.now.run.backfill

    def _leave_out(self, times: Sequence[datetime]) -> None:
        self.contents.accept([self.extracts[time] for time in times])
        self.left_out += times

    def _obstacle(self, time: datetime, wanted: Sequence[datetime]) -> tuple[str, str] | None:
        """Why the extract cannot go in, and the remedy."""
        if not self.times.knows_next(time):
            return (
                "the times of the loads after it are not all known, so it is not known until when it holds",
                "Take the history back to before it with `smartlake rewind`, if all later extracts are there.",
            )
        if (
            self.contents.has_lost(self.extracts[time])
            and self.contents.files_of(self.extracts[time])
            and not self._is_backfill
        ):
            return (
                "some of the files that it had are gone, so it may not be whole",
                f"Put them back. If it is whole as it is, run with --vars '{{backfill: {self.now.model_name}}}'.",
            )
        replayed = set(self.times.to_load([time], are_whole=self.now.closes_missing_keys)) - set(wanted)
        there = [self.extracts[each] for each in sorted(replayed) if each in self.extracts]
        changed = self.contents.changes(there) if self.mode.changed_extracts == "ignore" else []
        spoilt = [*(change.part for change in changed), *filter(self.contents.has_lost, there)]
        if missing := sorted({*(replayed - self.extracts.keys()), *(instant(part.key) for part in spoilt)}):
            return (
                f"the loads after it build on it, since they did not close every missing key. They cannot be "
                f"replayed, because {len(missing)} of their extracts are gone or not as they were, such as that of "
                f"{missing[0].isoformat()}",
                "Put those back.",
            )
        return None
