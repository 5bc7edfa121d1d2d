"""A job's lanes: where each lives, which part it takes next, and what it takes to rebuild it elsewhere.

For each lane the conductor keeps the state that it last saved and a journal of the parts that it has finished
since. So a lost core sets back its own lanes only, and nothing that came before or after them runs again.
"""

from __future__ import annotations

from collections import Counter, deque
from itertools import islice
from typing import NamedTuple

from lpel.scheduler.frames import FRAME_BYTES, Frame
from lpel.scheduler.output_buffer import OutputBuffer
from lpel.scheduler.queues import Queues
from lpel.scheduler.stage import Task
from lpel.wire import messages as m
from lpel.wire.reference import Reference
from lpel.wire.shared_buffer import Payload

# All journals of a job together hold about this much, or that for each of many lanes. A lane saves its state
# when it has had its share.
_JOURNAL_BYTES, _JOURNAL_BYTES_PER_LANE = 48_000_000, 4_000_000
# How many outputs all lanes of a stage give in one round of firings, and the limits for each.
_ROUND_RECORDS, _LEAST_ROOM, _MOST_ROOM = 65_536, 1024, 8192
# On a cluster each round takes a dozen Ray calls, so a job that is in no hurry has rounds this much larger.
_FAR_ROUND_RATIO = 4
# How many further parts a firing may bring, and how large they may be together.
_MOST_FOLLOWING, _FOLLOWING_BYTES = 32, 2_000_000


class _Entry(NamedTuple):
    part: m.Part
    payload: Payload
    barrier: m.Barrier


class Suspicion:
    """The deaths of cores under a lane's part since that last gave something, and under which records."""

    def __init__(self) -> None:
        self.deaths = 0
        self.strikes: Counter[int] = Counter()
        self._turn = self._given = -1

    def count_death(self, part: m.Part) -> int:
        given = part.given[0].count if part.given else 0
        if part.turn != self._turn:
            self.strikes.clear()
        self.deaths = self.deaths + 1 if (part.turn, given) == (self._turn, self._given) else 1
        self._turn, self._given = part.turn, given
        return self.deaths


class Lane:
    """One lane of one keyed stage. It takes its parts in order, and only the first is queued for its core."""

    def __init__(self, stage: int, index: int, core: int, saved: Payload) -> None:
        self.stage = stage
        self.index = index
        self.core = core
        self.generation = 0
        self.current: Task | None = None
        self.queue: deque[Task] = deque()
        # The current task is not queued: it waits for pages, or for other lanes to catch up.
        self.is_held = False
        self.state = m.State()
        self.saved = saved
        self.pages: dict[str, Payload] | None = None
        # None once its state has proved unfit to be saved.
        self.journal: list[_Entry] | None = []
        self.journal_bytes = 0
        # How many entries of the journal its core has taken in, or None until it has restored `saved`.
        self.applied: int | None = None
        self.suspicion = Suspicion()
        # How many parts of the queue went along with the current one, and how many of those have run.
        self.sent = self.done = 0
        # So many parts get a firing each, since one of them may have killed a core.
        self.suspects = 0

    @property
    def is_replaying(self) -> bool:
        return (self.applied or 0) < len(self.journal or ())


class Lanes:
    """Their number grows only by `split`, and never falls."""

    def __init__(
        self, submit: m.Submit, count: int, alive: list[int], queues: Queues, output: OutputBuffer
    ) -> None:
        # By lane: the core on which its stages are to live.
        self.homes = [alive[lane % len(alive)] if alive else 0 for lane in range(count)]
        self._round_ratio = _FAR_ROUND_RATIO if submit.is_bulk_on_cluster else 1
        saved = submit.resumes.states if submit.resumes else {}
        self._begin({n: saved.get(n, {}) for n, shape in enumerate(submit.stages) if shape.keyed})
        self.alive = alive
        # Their number, once that is no longer the program's.
        self.split_into = 0
        self._job = submit.job
        # By name: the pages that stay on the nodes of a cluster. The client has all others.
        self._pages: dict[str, Reference] = {}
        self._recovers = submit.recovers
        self._queues = queues
        self._output = output

    @property
    def late(self) -> int:
        return sum(lane.state.late for lane in self.all)

    @property
    def held(self) -> Counter[str]:
        """The records that waited in each node when the input ended."""
        return sum((Counter(lane.state.held) for lane in self.all), Counter())

    @property
    def are_few(self) -> bool:
        """Whether some core has none. The others then see to their lanes first, which no other can."""
        return 0 < len(self.homes) < len(self.alive)

    @property
    def can_move(self) -> bool:
        return self._recovers and all(lane.journal is not None for lane in self.all)

    def split(self, factor: int) -> None:
        """Make so many lanes of each. All have just saved their state, and none has a part."""
        parents = self._stages
        self.homes = [home for home in self.homes for _ in range(factor)]
        self.split_into = count = len(self.homes)
        self._begin({n: {i: own[i // factor].saved for i in range(count)} for n, own in parents.items()})
        for n, own in parents.items():
            for parent in own:
                self._stages[n][parent.index * factor].state.late = parent.state.late
        self.join(self.alive)

    def of(self, task: Task) -> Lane:
        return self._stages[task.frame.stage][task.lane]

    def add(self, frame: Frame, parts: dict[int, Payload], *, stopped: bool) -> None:
        """Queue the parts of a frame whose turn has come."""
        lanes, count = self._stages[frame.stage], frame.count // len(parts)
        for index, payload in parts.items():
            lane = lanes[index]
            task = Task(frame.key, index, frame, count, 0, m.Part(frame.turn, frame.marks, stopped), payload)
            if lane.current is None:
                lane.current = task
                self._queues.pin(lane.core, task)
            else:
                lane.queue.append(task)
                self._queues.stages[lane.stage].waiting += count

    def prepare(self, task: Task, fire: m.Fire) -> None:
        """Say in `fire` what the lane is to run: the task, or first what its core has missed."""
        lane = self.of(task)
        assert task.part
        visit = fire.visit = m.Visit(lane.index, lane.generation, task.part, self._room_for(task))
        if lane.applied is None:
            visit.saved, visit.pages, lane.pages = lane.saved, lane.pages, None
        if lane.journal and lane.is_replaying:
            visit.part, payload, fire.barrier = lane.journal[lane.applied or 0]
            fire.payloads, visit.is_replay = [payload], True
            return
        fire.payloads = [] if task.resume else [task.payload]
        if lane.journal is not None and lane.state.has_state and self._recovers:
            visit.leaves = lane.core != self.homes[lane.index]
            visit.saves = visit.leaves or lane.journal_bytes > max(self._share, 4 * len(lane.saved or b""))

    def add_following(self, task: Task, fire: m.Fire) -> None:
        """Send along the parts that wait behind a prepared task. One round trip then serves them all."""
        lane, visit = self.of(task), fire.visit
        assert visit
        is_settled = lane.applied is not None and not (visit.is_replay or visit.saves or lane.suspects)
        if not (lane.queue and is_settled and lane.state.has_state and lane.current is task):
            return
        fire.following, size = [], 0
        for later in islice(lane.queue, _MOST_FOLLOWING):
            size += len(later.payload)
            if later.frame.barrier or size > _FOLLOWING_BYTES:
                break
            assert later.part
            following = m.Fire(fire.core, fire.job, fire.at, fire.stage, [later.payload], 0.0, fire.ways)
            following.visit = m.Visit(lane.index, lane.generation, later.part, self._room_for(later))
            fire.following.append(following)
        lane.sent = len(fire.following)

    def take_following(self, task: Task, count: int) -> list[Task]:
        """So many of the parts that went along with a task have run too. `finish` will not queue them."""
        lane = self.of(task)
        lane.sent, lane.done = 0, count
        return list(islice(lane.queue, count))

    def note(self, task: Task, state: m.State, *, is_finished: bool) -> bool:
        """Hear from a lane after a firing. False if that has only prepared it for the task."""
        lane = self.of(task)
        assert task.part
        if state.pages:
            self._keep(state.pages)
            state.pages = None
        if state.wants:
            lane.is_held = True
            if kept := {name: self._pages[name] for name in state.wants if name in self._pages}:
                lane.pages = kept
                self._go_on(lane)
            else:
                self._output.post(m.Fetch(self._job, lane.stage, lane.index, lane.generation, state.wants), 0)
            return False
        was_replaying, lane.applied = lane.is_replaying, lane.applied or 0
        if was_replaying:
            lane.applied += 1
            self._queues.pin(lane.core, task)
            return False
        self.bytes += state.bytes - lane.state.bytes
        lane.state, task.part.given = state, state.given
        if state.saved is not None:
            lane.saved, lane.journal, lane.journal_bytes, lane.applied = state.saved, [], 0, 0
        elif not state.can_save:
            lane.journal = None
        elif is_finished and state.has_state and self._recovers and lane.journal is not None:
            lane.journal.append(_Entry(task.part, task.payload, task.frame.barrier))
            lane.journal_bytes += len(task.payload) + FRAME_BYTES
            lane.applied += 1
        return True

    def finish(self, task: Task) -> Task | None:
        """Let a lane go on to its next part. Returns that part if it proves to need no firing."""
        lane = self.of(task)
        if lane.current is not task:
            return None
        if lane.state.has_left:
            self._move(lane)
        if lane.suspects:
            lane.suspects -= 1
        following = lane.current = lane.queue.popleft() if lane.queue else None
        if following is None:
            return None
        self._queues.stages[lane.stage].waiting -= following.count
        if lane.done:
            lane.done -= 1
            return None
        frame, due = following.frame, lane.state.due
        # It was to hear of the watermark, in case the parts before set an earlier timer.
        if (
            not (following.payload or frame.barrier)
            and frame.marks
            and due is not None
            and due > frame.marks.after
        ):
            return following
        self._queues.pin(lane.core, following)
        return None

    def suspend(self, task: Task, piece: m.Piece, *, is_ahead: bool) -> None:
        """Keep the rest of a part. With `is_ahead`, until `release`."""
        lane = self.of(task)
        if is_ahead and lane.current is task:
            lane.is_held, task.count, task.resume = True, piece.count, piece.resume
            return
        if piece.is_parked:
            self.finish(task)
        self._queues.suspend(lane.core, task, piece)

    def release(self, frame: Frame, ahead: set[int]) -> None:
        """Let the lanes go on that were ahead of the others in this frame, and are no longer."""
        for lane in self._stages[frame.stage]:
            task = lane.current
            if lane.is_held and task and task.frame is frame and task.resume and lane.index not in ahead:
                self._go_on(lane)

    def fetched(self, fetched: m.Fetched) -> None:
        lane = self._stages[fetched.stage][fetched.lane]
        if lane.generation == fetched.generation:
            lane.pages = fetched.pages
            self._go_on(lane)

    def lose(self, core: int, tasks: list[Task], alive: list[int]) -> None:
        """Move the lanes of a dead core to those with the fewest. `tasks` were running or queued there."""
        self.alive = alive
        for index, home in enumerate(self.homes):
            if home == core and alive:
                self.homes[index] = min(alive, key=self.homes.count)
        for lane in self.all:
            if lane.core == core:
                self._move(lane)
                if lane.sent:
                    lane.suspects, lane.sent = lane.sent + 1, 0
                if lane.is_held and lane.current:
                    lane.is_held = False
                    tasks.append(lane.current)
        for task in tasks:
            task.resume = 0
            self._queues.pin(self.of(task).core, task)

    def join(self, alive: list[int]) -> None:
        """Spread the lanes over the cores again. One that has state moves when it has next saved that."""
        self.alive = alive
        loads = {core: self.homes.count(core) for core in alive}
        for index in reversed(range(len(self.homes))):
            home, emptiest = self.homes[index], min(loads, key=loads.__getitem__)
            if home not in loads or loads[home] > loads[emptiest] + 1:
                self.homes[index] = emptiest
                loads[emptiest] += 1
                if home in loads:
                    loads[home] -= 1
        # While no core was alive, lanes had nowhere to go.
        for core in {lane.core for lane in self.all} - {*alive}:
            self.lose(core, self._queues.withdraw_from(core), alive)
        for lane in self.all:
            if lane.applied is None and lane.current is None:
                lane.core = self.homes[lane.index]

    def _room_for(self, task: Task) -> int:
        """A large part that gives an output for each record is to need one firing, and no cuts."""
        return (
            max(self.room, min(2 * task.count, _ROUND_RECORDS // 2))
            if task.count > _LEAST_ROOM
            else self.room
        )

    def _begin(self, saved: dict[int, dict[int, Payload]]) -> None:
        """`saved` has every keyed stage."""
        self._stages: dict[int, list[Lane]] = {
            n: [Lane(n, lane, core, states.get(lane)) for lane, core in enumerate(self.homes)]
            for n, states in saved.items()
        }
        self.all = [lane for lanes in self._stages.values() for lane in lanes]
        self.bytes = 0
        room = min(max(_ROUND_RECORDS // max(len(self.homes), 1), _LEAST_ROOM), _MOST_ROOM)
        self.room = room * self._round_ratio
        self._share = max(_JOURNAL_BYTES, _JOURNAL_BYTES_PER_LANE * len(self.homes)) // max(len(self.all), 1)

    def _keep(self, pages: dict[str, Payload]) -> None:
        for_client = {}
        for name, page in pages.items():
            if type(page) is Reference:
                self._pages[name] = page
            elif len(page) or self._pages.pop(name, None) is None:
                for_client[name] = page
        if for_client:
            self._output.post(m.Pages(self._job, for_client), sum(map(len, for_client.values())))

    def _move(self, lane: Lane) -> None:
        lane.core, lane.generation = self.homes[lane.index], lane.generation + 1
        lane.applied = lane.pages = None
        lane.state.has_left = False

    def _go_on(self, lane: Lane) -> None:
        assert lane.current
        lane.is_held = False
        self._queues.pin(lane.core, lane.current)
