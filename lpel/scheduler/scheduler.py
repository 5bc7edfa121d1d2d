"""Events in, each with its time; instructions out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

from lpel.errors import InstanceError
from lpel.report import Status
from lpel.scheduler.at_hand import AtHand
from lpel.scheduler.books import books, waiting_for
from lpel.scheduler.budgets import set_budgets
from lpel.scheduler.choice import take_next, take_only
from lpel.scheduler.faults import bare_report, explained
from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.leases import Loan
from lpel.scheduler.placement import tiers_by_merit
from lpel.scheduler.recovery import Unrecoverable, is_to_be_singled, recover, take_care
from lpel.scheduler.sites import Sites
from lpel.scheduler.stage import Rank, Stage, Task, demand
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from snet import StateLimit

# The time of a fetch includes any wait for a CPU, which a firing's work does not.
_MOST_FETCHING = 0.95


class Scheduler:
    """`slowdown` is how many times longer than on the host a firing takes on the chip at top speed."""

    def __init__(self, cores: int, *, slowdown: float = 1.0, rank: Rank = demand) -> None:
        self.cores = cores
        # Where cores are far away: the budget of all firings, unless some job needs shorter ones.
        self.remote_budget: float | None = None
        # Where a round trip takes long: the firings that cores have been sent besides those that they run.
        self.at_hand: AtHand | None = None
        self.sites = Sites()
        # Whether an exception fails just the job that was being dealt with, or is raised.
        self.contains_faults = False
        # Whether a governor spends the slack of latency targets.
        self.is_governed = True
        self.jobs: dict[int, JobState] = {}
        # Seconds for which each core was held by, and ran, the firings that have ended.
        self.busy = [0.0] * cores
        self.cpu = [0.0] * cores
        # Of cores whose frequency is real, so that CPU time on them is worth less work when they are slow.
        self.real_speeds: Sequence[float] = ()
        self.running: dict[int, tuple[JobState, Frame, float]] = {}
        # While a lease is out, the counts lag behind.
        self.loan: Loan | None = None
        # When a `Wake` is wanted. It may prove to be too early.
        self.next_alarm = inf
        self._slowdown = slowdown
        self._rank = rank
        self._alive = list(range(cores))
        self._idle = (1 << cores) - 1
        self._tasks: dict[int, Task] = {}
        self._tiers: list[int] = []
        self._out: list[m.Message] = []
        self._handlers: dict[type, Callable[[Any, JobState, float], None]] = {
            m.Batch: self._admit,
            m.Sample: self._sample,
            m.Surveyed: self._surveyed,
            m.Acknowledge: self._acknowledge,
            m.Shed: lambda shed, job, at: job.shed(shed.count),
            m.Fetched: lambda fetched, job, at: job.lanes.fetched(fetched),
            m.RunErrand: lambda errand, job, at: job.errands.add(errand, at),
            m.Refill: lambda refill, job, at: job.unread.fill(refill),
            m.CheckpointSaved: self._checkpoint_saved,
            m.WantCheckpoint: self._want_checkpoint,
            m.Dismiss: self._dismiss,
            m.End: self._end,
            m.Cancel: lambda _, job, at: self._close(job, "cancelled", at),
            m.Failed: lambda failed, job, at: self._close(job, "failed", at, failed.error),
            m.Loaded: self._loaded,
            m.Unparked: lambda unparked, job, at: job.queues.unpark(unparked.core, unparked.resume),
            m.Dropped: self._dropped,
            m.Ask: self._ask,
            m.Returned: self._settle,
        }

    def step(self, event: Any, at: float) -> list[m.Message]:
        kind = type(event)
        if kind is m.Result:
            # A core given up for lost may still answer.
            if running := self.running.get(event.core):
                try:
                    self._finished(event, at)
                    if running[0].wants_lease:
                        self._lend(running[0], event.core, at)
                except Exception as fault:
                    self._fail(running[0], fault, at)
        elif handler := self._handlers.get(kind):
            # A job that has failed or was cancelled may still be spoken of.
            if job := self.jobs.get(event.job):
                try:
                    handler(event, job, at)
                except Exception as fault:
                    self._fail(job, fault, at)
        else:
            self._handle_instance_event(event, at)
        if self._idle:
            for job in self.jobs.values():
                if job.queues.ready:
                    self._dispatch([job] if len(self.jobs) == 1 else list(self.jobs.values()), at)
                    break
        if self.at_hand:
            self._hand_out(at)
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    @property
    def living_cores(self) -> int:
        return len(self._alive)

    def prefer(self, merits: Sequence[float]) -> None:
        """From now on give work to the idle core with the highest merit."""
        self._tiers = tiers_by_merit(tuple(merits))

    def weigh(self, weights: Mapping[int, float]) -> None:
        """Jobs that want more than there is share the cores by these weights. The rest have 1."""
        for number, job in self.jobs.items():
            job.share.weight = weights.get(number, 1.0)

    def predict(self, number: int, seconds: float) -> None:
        """Let the reports of a job with a deadline say how long it will take in all."""
        if (job := self.jobs.get(number)) and job.samples:
            job.samples.predicted = seconds

    def warn(self, number: int, text: str) -> None:
        """Let its reports say why it will miss its deadline, unless it then meets that."""
        if (job := self.jobs.get(number)) and job.samples:
            job.samples.warning = text

    def write_off(self, number: int, unsent: Sequence[float], at: float) -> None:
        """Before a job is cancelled: count its unfinished records, and those due but unsent, at their age."""
        job = self.jobs[number]
        for due in unsent:
            job.output.latencies.add(at - due, 1)
        for origin in dict.fromkeys(frame.origin for frame in job.pipeline.frames):
            for due in origin.due:
                job.output.latencies.add(at - due, origin.count / len(origin.due))
        job.counts.came_in += len(unsent)

    def grow(self, cores: int) -> None:
        """Make room for so many cores in all. Each gets work once it has joined."""
        added, self.cores = [0.0] * (cores - self.cores), cores
        self.busy += added
        self.cpu += added

    def recall(self) -> list[m.Message]:
        """What to send so that the lease comes back, if one is out."""
        if not self.loan or self.loan.recall_at == inf:
            return []
        self.loan.recall_at = inf
        return [m.Recall(self.loan.job)]

    def check_invariants(self) -> None:
        assert not self._idle & self._leased
        idle = {core for core in self._alive if self._leased >> core & 1}
        idle |= {core for core in range(self.cores) if self._idle >> core & 1}
        assert sorted([*idle, *self.running]) == self._alive, "a living core is idle or running"
        for job in self.jobs.values():
            job.check_invariants()
            assert job.share.running == sum(runner is job for runner, _, _ in self.running.values())
            for stage in () if job.is_full else job.queues.ready:
                assert not self._idle & (stage.hosts if stage.shared else stage.pinned_cores), (
                    "no core idles by work"
                )

    def _handle_instance_event(self, event: m.Message, at: float) -> None:
        if type(event) is m.Wake:
            if at >= self.next_alarm:
                self.next_alarm = inf
                self._for_each_job(self._wake, at)
            return
        match event:
            case m.Submit():
                self._submit(event, at)
            case m.CoreJoined(core=core, node=node):
                self.sites.join(core, node)
                self._join(core, at)
            case m.CoreLost(core=core):
                self.sites.lose(core)
                self._lose(core, at)
            case m.GovernorFailed(error=error):
                for job in list(self.jobs.values()):
                    self._close(job, "failed", at, error)
            case _:
                raise TypeError(f"the scheduler has no use for {event!r}")

    def _submit(self, submit: m.Submit, at: float) -> None:
        try:
            job = JobState(submit, self.cores, self._alive, self._slowdown, self._out, self.is_governed)
        except Exception as fault:
            if not self.contains_faults:
                raise
            self._out.append(
                m.Accounted(submit.job, Pickled(bare_report(submit.name)), error=explained(fault))
            )
            return
        self.jobs[submit.job] = job
        self._out += self.recall()
        self._for_each_job(self._begin, at, [job])

    def _begin(self, job: JobState, at: float) -> None:
        self._set_budgets()
        # Where latency matters, imports and class boxes are out of the way before the first record is due.
        if job.submit.pace or job.submit.latency or job.submit.loads_first or job.hosts:
            job.cores.awaited = {core for core in self._alive if self._idle >> core & 1}
            for core in self._alive if job.hosts else sorted(job.cores.awaited):
                self._load(job, core)
        self._progress(job, at)

    def _set_budgets(self) -> None:
        set_budgets(self.jobs.values(), self._slowdown, self.remote_budget)

    def _load(self, job: JobState, core: int, hosted: Sequence[int] = ()) -> None:
        if core in job.cores.loaded:
            gpus = job.hosts.gpus if job.hosts.need_gpus(hosted) else 0
            self._out.append(m.Load(core, job.number, None, gpus=gpus, hosted=list(hosted)))
        else:
            program, shared, hosts = job.submit.program, job.submit.shared, job.hosts
            self._out.append(m.Load(core, job.number, program, shared, hosts.gpus, most_gpus=hosts.most_gpus))
        job.cores.loaded.add(core)
        job.cores.loading.add(core)

    def _loaded(self, loaded: m.Loaded, job: JobState, at: float) -> None:
        self._count_loading(loaded, job)
        job.cores.loading.discard(loaded.core)
        if not job.hosts or loaded.core in job.hosts.building:
            job.cores.lost_while_loading = 0
        if loaded.keeps_something:
            job.cores.keepers.add(loaded.core)
        job.hosts.note_loaded(loaded.core, loaded.gpus)
        if job.started is None:
            job.cores.awaited.discard(loaded.core)
        if job.started is None or job.hosts:
            self._progress(job, at)

    def _find_hosts(self, job: JobState, at: float) -> None:
        for core, stages in job.hosts.fill(self.cores).items():
            self._load(job, core, stages)
            if job.started is None:
                job.cores.awaited.add(core)
        if self.sites.cores_on:
            self._out += [
                m.Load(core, job.number, None, gpus=job.hosts.gpus) for core in job.hosts.ask_again()
            ]
            self._out += [m.SpareGpus(core, job.number) for core in job.hosts.spare()]
        if lack := job.hosts.lack_of_gpus(self.cores):
            self._close(job, "failed", at, Pickled(InstanceError(lack)))

    def _admit(self, batch: m.Batch, job: JobState, at: float) -> None:
        if self.loan and (lightness := job.lightness) and self._end_loan(job):
            lightness.note_unused()
        job.admit(batch, at)
        if batch.acknowledged:
            job.acknowledge(batch.acknowledged, at)
        may_grow = job.lanes.all or job.submit.combines or job.submit.converts_files or self.remote_budget
        if (may_grow or job.fetching) and len(self.jobs) == 1:
            self._set_budgets()
        wait = min(job.patience, job.submit.checkpoint_seconds or inf)
        # While batches come, they bring checkpoints along, and no alarm need wake the conductor for those.
        if at + wait < self.next_alarm or (job.slack.is_spent and len(self.jobs) == 1):
            self.next_alarm = at + wait
        if job.event_time.ticks:
            self.next_alarm = min(self.next_alarm, job.event_time.alarm())

    def _sample(self, sample: m.Sample, job: JobState, at: float) -> None:
        assert job.samples
        job.samples.add(sample)

    def _surveyed(self, surveyed: m.Surveyed, job: JobState, at: float) -> None:
        assert job.samples
        job.samples.begin(surveyed.items)

    def _acknowledge(self, acknowledge: m.Acknowledge, job: JobState, at: float) -> None:
        job.acknowledge(acknowledge.count, at)
        if not job.is_open:
            self._progress(job, at)

    def _end(self, end: m.End, job: JobState, at: float) -> None:
        self._end_loan(job)
        job.end(end.is_early, at)
        self._progress(job, at)

    def _checkpoint_saved(self, saved: m.CheckpointSaved, job: JobState, at: float) -> None:
        if job.checkpoints:
            job.checkpoints.note_save(saved.seconds)

    def _want_checkpoint(self, _: m.WantCheckpoint, job: JobState, at: float) -> None:
        job.want_checkpoint()
        self._wake(job, at)

    def _dismiss(self, _: m.Dismiss, job: JobState, at: float) -> None:
        job.errands.dismiss()
        self._progress(job, at)

    def _dropped(self, dropped: m.Dropped, job: JobState, at: float) -> None:
        self._count_loading(dropped, job)
        job.cores.awaited.discard(dropped.core)
        self._progress(job, at)

    def _count_loading(self, done: m.Loaded | m.Dropped, job: JobState) -> None:
        self.cpu[done.core] += done.cpu
        job.share.loading_cpu += done.cpu
        if done.gpu_joules:
            _note_gpus(job, done.core, done.gpu_joules)

    def _ask(self, ask: m.Ask, job: JobState, at: float) -> None:
        report = books(job, "running", self.running, at)
        self._out.append(m.Accounted(job.number, Pickled(report), ask.with_timeline))

    def _wake(self, job: JobState, at: float) -> None:
        """See to a job's alarms and whether it has stalled, and note when to look again."""
        if self.loan and self.loan.job == job.number:
            self._out += self.recall() if at >= self.loan.recall_at else ()
            self.next_alarm = min(self.next_alarm, self.loan.recall_at)
            return
        self.next_alarm = min(self.next_alarm, job.wake(at))
        if not (job.pipeline.frames.head or job.output.is_behind):
            return
        if at >= job.moved_at + job.patience:
            cause = waiting_for(job, self.running, at)
            text = f"has given nothing for {at - job.moved_at:.0f} s: it waits for {cause}"
            self._out.append(m.Printed(job.number, f"lpel: the job {job.submit.name!r} {text}\n"))
            job.patience = 6 * (at - job.moved_at)
        self.next_alarm = min(self.next_alarm, job.moved_at + job.patience)

    def _finished(self, result: m.Result, at: float) -> None:
        core = result.core
        job, frame, since = self.running.pop(core)
        self._idle |= 1 << core
        self.busy[core] += at - since
        self.cpu[core] += result.cpu + result.parallel
        share, origin, task = job.share, frame.origin, self._tasks.pop(core)
        share.running -= 1
        stage = job.queues.stages[frame.stage]
        stage.cpu += result.cpu + result.parallel
        share.runtime_cpu += result.runtime
        if result.gpu_joules:
            _note_gpus(job, core, result.gpu_joules)
        stage.busy += at - since
        if self.at_hand:
            stage.recent = result.cpu + result.slept
            if following := self.at_hand.take(core):
                self._begin_firing(job, core, following, at)
            self.at_hand.review(job, core, following)
        if origin.is_void or job.is_closing:
            return
        if result.unread:
            job.unread.add(frame, result.unread)
            return
        if frame.barrier == m.Barrier.ERRAND:
            job.errands.finish(frame, result.answer)
            return
        work = (result.cpu * self.real_speeds[core] if self.real_speeds else result.cpu) + result.slept
        later: list[Task] = []
        if result.following is not None:
            later = job.lanes.take_following(task, len(result.following))
            work /= len(later) + 1
        origin.work[stage.index] = origin.work.get(stage.index, 0.0) + work
        frame.depth += work
        origin.blank += result.blank
        origin.surplus += result.surplus
        origin.fetching += min(result.fetching, _MOST_FETCHING * work)
        if not job.cores.warm >> core & 1:
            job.cores.warm |= 1 << core
            origin.is_cold = True
        if result.grouped:
            origin.grouped = [*(origin.grouped or ()), *result.grouped]
        share.intended_seconds += result.intended
        share.held_seconds += at - since
        if len(self.jobs) > 1:
            share.charge(at - since, at)
        if result.rejected:
            origin.rejected = origin.rejected or []
            origin.rejected.append((frame.key, *result.rejected))
        if result.state is not None:
            job.cores.keepers.add(core)
            job.pipeline.commit_part(task, result.state, result.pieces, at)
            for task, each in zip(later, result.following or (), strict=True):
                _commit_following(job, task, each, work, at)
            self._follow_lanes(job, at)
        elif len(pieces := result.pieces) == 1 and not (pieces[0].trail or frame.deaths or origin.is_sample):
            job.pipeline.commit(frame, core, pieces, at)
        else:
            _commit(job, frame, result, at)
        if job.wants_lease and job.lightness:
            job.lightness.note(origin, result, at, is_last=job.pipeline.frames.head is None)
        if not job.is_open:
            self._progress(job, at)
        elif job.admission.may_grant or job.event_time.ticks:
            job.grant(at)

    @property
    def _leased(self) -> int:
        return 1 << self.loan.core if self.loan else 0

    def _lend(self, job: JobState, core: int, at: float) -> None:
        """Lease a core that has just run a light job. Only a job that is alone gets one, which is fair."""
        if not ((lightness := job.lightness) and lightness.deserves_lease and len(self.jobs) == 1):
            return
        if not job.is_open or job.is_closing or job.output.is_behind or job.pipeline.frames.head:
            return
        stage = job.queues.stages[job.submit.entry_stage]
        if not stage.hosts >> core & 1:
            return  # It has only run a barrier.
        firing = stage.index, job.share.budget, max((self._idle & stage.hosts).bit_count(), 2)
        terms = lightness.terms(at, job.checkpoints.due_at if job.checkpoints else inf)
        lease = m.Lease(job.number, job.counts.came_in, core, job.cores.lost, *firing, *terms)
        self._out.append(lease)
        job.cores.lent.add(core)
        self._idle ^= 1 << core
        self.loan = Loan(job.number, core, lightness.recall_time(lease))
        # With no batch in flight, no other alarm matters.
        self.next_alarm = self.loan.recall_at

    def _end_loan(self, job: JobState) -> Loan | None:
        if not (loan := self.loan) or loan.job != job.number:
            return None
        self.loan = None
        self._idle |= (loan.core in self._alive) << loan.core
        return loan

    def _settle(self, returned: m.Returned, job: JobState, at: float) -> None:
        """Go through all that has happened under a lease, as if each event had come at its time."""
        if not (loan := self._end_loan(job)):
            return
        job.output.is_bypassed = True
        for leased in returned.batches:
            job.admission.exempt(len(leased.batch.payload))
            self._admit(leased.batch, job, leased.at)
            if leased.answer and leased.answer.result:
                self._replay(job, loan.core, leased.answer.result, leased.at, leased.answer.at)
            else:
                self._take_over(job, loan, leased)
        job.output.is_bypassed = False
        # A checkpoint has had to wait until the books were up to date.
        self._wake(job, at)
        if returned.batches and loan.recall_at < inf:
            self._lend(job, loan.core, at)

    def _replay(self, job: JobState, core: int, result: m.Result, began: float, ended: float) -> None:
        task, idle = take_only(job), self._idle
        job.queues.stages[task.frame.stage].firings += 1
        task.frame.origin.first_fired = began
        self._begin_firing(job, core, task, began)
        try:
            self._finished(result, ended)
        finally:
            # The core may have died since.
            self._idle = idle

    def _take_over(self, job: JobState, loan: Loan, leased: m.LeasedBatch) -> None:
        """The core has been sent this batch, and gives its result to whoever asks by its number."""
        stage = job.queues.stages[job.submit.entry_stage]
        if loan.is_core_lost:
            stage.shared[0].frame.deaths = 1
        else:
            self._fire(job, stage, loan.core, take_only(job), leased.at).number = leased.number

    def _follow_lanes(self, job: JobState, at: float) -> None:
        if job.is_open:
            self.next_alarm = min(self.next_alarm, job.event_time.alarm())
        if job.lanes.bytes > job.submit.state_limit:
            node = max((lane.state for lane in job.lanes.all), key=lambda state: state.bytes).largest
            message = (
                f"{node} has filled the job's state: about {job.lanes.bytes / 1e6:,.1f} MB, and the limit "
                f"is {job.submit.state_limit / 1e6:,.1f} MB. Let it forget old keys, or raise state_limit."
            )
            self._close(job, "failed", at, Pickled(StateLimit(message)))

    def _progress(self, job: JobState, at: float) -> None:
        """Start or end the job, if nothing else is awaited."""
        if job.hosts and not (job.cores.awaited or job.is_closing):
            self._find_hosts(job, at)
        if job.started is None and not (job.cores.awaited or job.is_closing or job.hosts.is_lacking):
            self._out.append(m.Started(job.number, at))
            job.start(at)
            self.next_alarm = min(self.next_alarm, job.event_time.alarm())
        is_done = job.started is not None and job.is_drained and not job.is_closing
        if is_done and job.errands.are_over(is_stopped=job.pipeline.is_stopped):
            # What boxes have printed or logged under a lease may still be on its way.
            unheard = {core for core in job.cores.lent if self._idle >> core & 1}
            # A lease's firings are replayed even if their core is gone.
            job.cores.awaited = (job.cores.keepers | unheard) & job.cores.loaded
            self._drop(job)
        if job.is_closing and not job.cores.awaited and job.number in self.jobs:
            self._close(job, "stopped" if job.pipeline.is_stopped else "finished", at)

    def _drop(self, job: JobState, *, is_aborted: bool = False) -> None:
        job.is_closing = True
        self._end_loan(job)
        for core in sorted(job.cores.loaded):
            interrupts = core in self.running and self.running[core][0] is job
            self._out.append(m.Drop(core, job.number, interrupts, is_aborted))
        job.cores.loaded.clear()

    def _close(self, job: JobState, status: Status, at: float, error: Pickled | None = None) -> None:
        try:
            report = books(job, status, self.running, at)
        except Exception as fault:
            if not self.contains_faults:
                raise
            report, error = bare_report(job.submit.name), error or explained(fault)
        self._drop(job, is_aborted=status in ("cancelled", "failed"))
        del self.jobs[job.number]
        self._out.append(m.Accounted(job.number, Pickled(report), error=error))
        self._set_budgets()

    def _fail(self, job: JobState, fault: Exception, at: float) -> None:
        if not self.contains_faults:
            raise fault
        if job.number in self.jobs:
            self._close(job, "failed", at, explained(fault))

    def _for_each_job(
        self, action: Callable[[JobState, float], None], at: float, jobs: Sequence[JobState] = ()
    ) -> None:
        for job in jobs or list(self.jobs.values()):
            try:
                action(job, at)
            except Exception as fault:
                self._fail(job, fault, at)

    def _join(self, core: int, at: float) -> None:
        if core not in self._alive:
            self._alive = sorted([*self._alive, core])
            self._idle |= 1 << core & ~self._leased

        def welcome(job: JobState, at: float) -> None:
            job.use(self._alive)
            if job.hosts and not (job.is_closing or core in job.cores.loaded):
                self._load(job, core)

        self._for_each_job(welcome, at)

    def _lose(self, core: int, at: float) -> None:
        self._alive = [other for other in self._alive if other != core]
        self._idle &= ~(1 << core)
        if self.loan and self.loan.core == core:
            self.loan.is_core_lost = True
            self._out += self.recall()
        victim, sent = None, []
        if task := self._tasks.pop(core, None):
            sent = [task, *(self.at_hand.take_all(core) if self.at_hand else ())]
            victim, _, since = self.running.pop(core)
            victim.share.running -= 1
            self.busy[core] += at - since

        def make_up(job: JobState, at: float) -> None:
            job.hosts.lose(core)
            try:
                recover(job, core, sent if job is victim else [], self._alive, self.cores)
                if job.samples:
                    job.follow_samples(at)
            except Unrecoverable as cause:
                self._close(job, "failed", at, Pickled(InstanceError(str(cause))))
            else:
                self._progress(job, at)

        self._for_each_job(make_up, at)

    def _dispatch(self, jobs: list[JobState], at: float) -> None:
        if len(jobs) > 1:
            jobs = [job for job in jobs if job.queues.ready]
        while jobs and self._idle:
            job = jobs[0] if len(jobs) == 1 else min(jobs, key=lambda job: job.share.used(at))
            try:
                if chosen := take_next(job, self._idle, self._tiers, self._rank):
                    stage, core, task = chosen
                    self._fire(job, stage, core, task, at)
            except Exception as fault:
                self._fail(job, fault, at)
                chosen = None
            if chosen is None or not job.queues.ready:
                jobs.remove(job)

    def _hand_out(self, at: float) -> None:
        """Only the job whose turn it is gets firings ahead, so that the others' cores come free."""
        if not (jobs := [job for job in self.jobs.values() if job.queues.ready]):
            return
        job = jobs[0] if len(jobs) == 1 else min(jobs, key=lambda job: job.share.used(at))
        try:
            while job.cores.wanting and (chosen := take_next(job, job.cores.wanting, [], self._rank)):
                self._fire(job, *chosen, at)
        except Exception as fault:
            self._fail(job, fault, at)

    def _fire(self, job: JobState, stage: Stage, core: int, task: Task, at: float) -> m.Fire:
        frame, resume = task.frame, task.resume
        origin = frame.origin
        stage.firings += 1
        if self.sites.cores_on:
            free = job.cores.wanting if core in self.running else self._idle
            core = self.sites.nearest(task, core, free & stage.hosts)
        if origin.first_fired is None:
            origin.first_fired = at
        # A suspect must not be blamed for a core that was dead already, so that core has to answer first.
        if core not in job.cores.loaded or frame.deaths:
            self._load(job, core)
        spare = max((self._idle & stage.hosts).bit_count() - 1, 0)
        share = spare > 0 and job.admission.records_are_heavy and (resume > 0 or not frame.is_chunk)
        fire = m.Fire(
            core, job.number, at, stage.index, frame.payloads, job.share.budget, spare + 1 if spare else 2,
            share, resume, frame.barrier, frame.cut,
        )  # fmt: skip
        fire.lanes = job.lanes.split_into
        if self.sites.cores_on:
            fire.route = self.sites.route(job, task)
        if task.part:
            job.lanes.prepare(task, fire)
            if not job.is_full:
                job.lanes.add_following(task, fire)
        elif resume:
            fire.payloads = []
        elif frame.deaths or frame.trail:
            fire.trail = frame.trail
            take_care(frame, fire)
        # Last, so that a fault above leaves the core free.
        if self.at_hand and core in self.running:
            self.at_hand.add(core, task)
        else:
            self._begin_firing(job, core, task, at)
        if self.at_hand:
            self.at_hand.review(job, core, self._tasks[core])
        self._out.append(fire)
        return fire

    def _begin_firing(self, job: JobState, core: int, task: Task, at: float) -> None:
        self._idle ^= 1 << core
        self.running[core], self._tasks[core] = (job, task.frame, at), task
        job.share.running += 1


def _note_gpus(job: JobState, core: int, counters: dict[str, float]) -> None:
    job.share.note_gpus(counters)
    # The job's end waits for this core's last reading.
    job.cores.keepers.add(core)


def _commit_following(job: JobState, task: Task, result: m.Result, work: float, at: float) -> None:
    """Take what a lane has given for a part that went along with an earlier one."""
    frame, origin = task.frame, task.frame.origin
    origin.work[frame.stage] = origin.work.get(frame.stage, 0.0) + work
    frame.depth += work
    if result.rejected:
        origin.rejected = [*(origin.rejected or ()), (frame.key, *result.rejected)]
    assert result.state
    job.pipeline.commit_part(task, result.state, result.pieces, at)


def _commit(job: JobState, frame: Frame, result: m.Result, at: float) -> None:
    """Take what a stateless firing has left, if that is more than one plain piece."""
    pieces = result.pieces
    for piece in pieces:
        if piece.trail:
            # So that it can begin again if its core is lost.
            piece.payloads, piece.cut = frame.payloads, frame.cut
            if frame.trail:
                piece.trail.first_firing = frame.trail.first_firing
    if job.samples and frame.origin.is_sample:
        job.samples.commit(frame, result, pieces, at)
        job.follow_samples(at)
    elif frame.deaths and is_to_be_singled(frame):
        job.pipeline.single_out(frame, pieces, at)
    else:
        job.pipeline.commit(frame, result.core, pieces, at)
