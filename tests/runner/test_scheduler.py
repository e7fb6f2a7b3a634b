"""The scheduler by itself, with no event loop: loads and episodes take simulated time."""

import heapq
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.analysis.limits import has_work
from rig.runner.scheduler import Scheduler
from rig.schema.episode import Episode, Limit, Outcome
from rig.schema.errors import RigError


@dataclass(eq=False)
class Run:
    name: str
    seconds: float = 100
    tasks: int = 50
    trials: int = 2
    concurrency: int = 1
    benchmark: str = "airline"
    stage: int = 0
    ends: object = lambda episode: Outcome.PASSED
    episodes: dict = field(default_factory=dict)
    kinds: dict = field(default_factory=dict)

    @property
    def keys(self):
        return [(str(task), trial) for trial in range(self.trials) for task in range(self.tasks)]

    def episode(self, key):
        return self.episodes.get(key) or Episode(*key)

    def is_due(self, key):
        return has_work(self.episode(key), None)

    def hardware(self, key):
        return self.kinds.get(key)

    @property
    def passed(self):
        return sum(episode.passed for episode in self.episodes.values())


class Night:
    """Drives a scheduler as a study does. `fails(worker, job)` says which jobs raise."""

    def __init__(self, runs, workers=("x",), load=180, deadline=None, fails=lambda *_: False, lost=False, **more):
        self.now, self.loads, self.played, events, order = 0, [], [], [], count()
        self.scheduler = scheduler = Scheduler(runs, lambda: self.now, deadline, **more)
        serving = {}
        for worker in workers:
            scheduler.add(worker)
        while True:
            for worker in workers:
                while job := scheduler.next(worker):
                    if job.episode:
                        assert serving[worker] is job.run, "it would be played on another run's server"
                    else:
                        assert all(each.worker != worker for *_, each in events), "a load would cut a job short"
                        serving[worker] = None
                    seconds = job.run.seconds if job.episode else 10**9 if worker == "stuck" else load
                    heapq.heappush(events, (self.now + seconds, next(order), job))
            if scheduler.is_finished or (deadline and events[0][0] > deadline):
                return
            self.now, _, job = heapq.heappop(events)
            workers = [job.worker, *(each for each in workers if each != job.worker)]  # its own loop asks first
            kind = {"cpu": job.worker[0]}
            if job.episode:
                job.run.kinds.setdefault(job.episode.key, kind)
            if fails(job.worker, job):
                scheduler.failed(job, RigError(f"{job.worker} failed"), lost)
            elif job.episode:
                self._end(job, kind)
            else:
                self.loads.append(job.run.name)
                serving[job.worker] = job.run
                scheduler.loaded(job, load, kind)

    def _end(self, job, kind):
        run, before = job.run, job.episode
        assert run.episode(before.key) == before and run.is_due(before.key), "it was played twice at once"
        outcome = run.ends(before)
        limit = Limit(seconds=1, source="", final=before.limit is not None)
        after = replace(before, outcome=outcome, limit=limit, charged_seconds=1, turns=before.turns + 60)
        run.episodes[before.key] = replace(after, resumable=outcome is Outcome.SERVER_ERROR)
        self.played.append((run.name, *before.key, job.worker))
        self.scheduler.done(job)

    @property
    def failures(self):
        return {run.name: str(error) for run, error in self.scheduler.failures.items()}


@pytest.mark.parametrize("seconds", [(2200, 1100), (300, 300), (600, 250, 400)])
def test_loading_stays_under_a_twentieth(seconds):
    runs = [Run(str(place), each) for place, each in enumerate(seconds)]
    night = Night(runs)
    assert [run.passed for run in runs] == [100] * len(runs)
    assert 0.015 < 180 * len(night.loads) / night.now < 0.05


def test_every_run_is_loaded_first_and_then_the_loaded_one_leads():
    night = Night([Run("a", tasks=4, trials=1), Run("b", tasks=4, trials=1)])
    assert (night.loads, [name for name, *_ in night.played]) == ([*"baba"], [*"aabbbbaa"])


@pytest.mark.parametrize("hours", [2, 5, 8])
def test_a_deadline_leaves_pairs(hours):
    a, b = Run("a", 600), Run("b", 600)
    Night([a, b], deadline=hours * 3600)
    assert abs(a.passed - b.passed) <= 1 and a.passed + b.passed >= hours * 5


def test_stopped_episodes_come_first_and_timeouts_after_their_trial():
    def ends(episode):
        return Outcome.TIMEOUT if episode.key == ("0", 0) else Outcome.PASSED

    run = Run("a", tasks=2, ends=ends, episodes={("1", 1): Episode("1", 1, Outcome.INTERRUPTED)})
    order = [f"{task}.{trial}" for _, task, trial, _ in Night([run]).played]
    assert order == ["1.1", "0.0", "1.0", "0.0", "0.1", "0.0"]  # its third try waits for everything else


@pytest.mark.parametrize("names", ["abc", "bac", "ba"])
def test_a_run_that_cannot_load_costs_only_itself(names):
    runs = [Run(name, tasks=5) for name in names]
    night = Night(runs, fails=lambda _, job: job.run.name == "b")
    assert ([run.passed for run in runs], night.failures) == ([10 * (name != "b") for name in names], {"b": "x failed"})


def test_three_server_errors_in_a_row_stop_a_run_though_its_rival_passes_between_them():
    a, b = Run("a"), Run("b", ends=lambda _: Outcome.SERVER_ERROR)
    night = Night([a, b], load=0)
    assert (a.passed, len(b.episodes)) == (100, 3) and "3 episodes in a row" in night.failures["b"]


def test_errors_that_are_apart_or_were_there_before_stop_nothing():
    apart = Run("a", ends=lambda episode: Outcome.SERVER_ERROR if int(episode.task) % 3 else Outcome.PASSED, tasks=9)
    assert not Night([apart]).failures and not Night([apart]).failures and len(apart.episodes) == 18


def test_a_run_that_has_lost_is_not_loaded_and_one_that_loses_is_dropped():
    a, b, c = runs = [Run(name) for name in "abc"]
    night = Night(runs, load=0, undecided=lambda left: [run for run in left if run is a or (run is b and b.passed < 7)])
    assert ("c" in night.loads, a.passed, b.passed, c.passed) == (False, 100, 7, 0)


def test_a_pair_is_finished_on_the_kind_of_hardware_that_began_it():
    a, b = Run("a"), Run("b")

    def dies(worker, job):
        return worker == "y1" and job.run is b and job.episode is not None and job.episode.trial == 1

    night = Night([a, b], ["x", "y1", "y2"], load=10, fails=dies, lost=True)
    kinds = {(task, trial, worker[0]) for _, task, trial, worker in night.played}
    assert (a.passed, b.passed, len(kinds), night.failures) == (100, 100, 100, {})


def test_a_worker_that_is_still_loading_is_not_waited_for():
    assert Night([Run("a")], ["stuck", "x"]).now == 180 + 100 * 100


def test_a_run_that_no_worker_can_load_leaves_all_workers_to_the_others():
    night = Night([Run("a"), Run("b")], ["x", "y"], fails=lambda _, job: job.run.name == "b")
    assert ({worker for *_, worker in night.played}, [*night.failures]) == ({"x", "y"}, ["b"])


def test_benchmarks_take_turns_by_trial_and_the_loaded_profile_leads_the_next():
    runs = [Run(name, tasks=1, trials=1, benchmark=benchmark) for benchmark in "12" for name in "ab"]
    assert [name for name, _ in groupby(name for name, *_ in Night(runs).played)] == [*"aba"]


@given(
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([0, 500]),
    st.randoms(use_true_random=False),
)
def test_whatever_fails_each_run_is_finished_or_given_up(profiles, workers, slots, load, random):
    outcomes = [Outcome.PASSED] * 5 + [Outcome.TIMEOUT, Outcome.SERVER_ERROR]
    runs = [
        Run(str(name), 10 + name, tasks=4, concurrency=slots, ends=lambda _: random.choice(outcomes))
        for name in range(profiles)
    ]
    night = Night(runs, "xyz"[:workers], load, fails=lambda *_: random.randrange(25) == 1, lost=random.random() < 0.5)
    for run in (run for run in runs if run.name not in night.failures):
        assert all(run.episode(key).resumable or not run.is_due(key) for key in run.keys)


def having_played(run, count):
    run.episodes = {key: Episode(*key, Outcome.PASSED) for key in run.keys[:count]}
    return run


def test_a_run_that_catches_up_alone_stops_at_the_verdict():
    a, b = having_played(Run("a"), 100), Run("b")
    night = Night([a, b], undecided=lambda left: left if b.passed < 7 else [])
    assert (b.passed, night.loads) == (7, ["b"])


@pytest.mark.parametrize("load", [0, 180])
def test_a_run_that_is_behind_completes_its_pairs_before_new_ones_begin(load):
    a, b = having_played(Run("a", 600), 30), Run("b", 600)
    Night([a, b], load=load, deadline=8 * 3600)
    assert abs(a.passed - b.passed) <= 1 and b.passed > 30


@pytest.mark.parametrize("slots", [2, 4, 8])
def test_slots_stay_busy_though_a_change_of_profile_costs_nothing(slots):
    chance, lengths = Random(0), []

    class Uneven(Run):
        @property
        def seconds(self):
            lengths.append(chance.lognormvariate(5, 0.6))
            return lengths[-1]

        @seconds.setter
        def seconds(self, _):
            pass

    night = Night([Uneven(name, trials=4, concurrency=slots) for name in "ab"], load=0)
    assert 0.8 < sum(lengths) / slots / night.now <= 1


def test_a_finished_run_is_not_loaded_and_one_that_was_stopped_goes_on():
    a, b = having_played(Run("a"), 100), having_played(Run("b"), 40)
    night = Night([a, b])
    assert (night.loads, b.passed, len(night.played)) == (["b"], 100, 60)


def test_half_a_pair_comes_before_fresh_episodes():
    a, b = (Run(name, tasks=3, trials=1) for name in "ab")
    a.episodes["2", 0] = Episode("2", 0, Outcome.PASSED)
    assert Night([a, b], load=0).played[0][:2] == ("b", "2")


def test_a_comparisons_timeouts_end_before_its_next_trial():
    a = Run("a", tasks=2, ends=lambda episode: Outcome.TIMEOUT if episode.key == ("0", 0) else Outcome.PASSED)
    played = Night([a, Run("b", tasks=2)], load=0).played
    assert [f"{task}.{trial}" for name, task, trial, _ in played if name == "a"][:4] == ["0.0", "1.0", "0.0", "0.0"]


def test_a_timeout_of_an_earlier_night_waits_for_its_trial_to_end():
    timeout = Episode("0", 0, Outcome.TIMEOUT, limit=Limit(seconds=1, source=""), charged_seconds=1)
    night = Night([Run("a", tasks=2, episodes={timeout.key: timeout})])
    assert [f"{task}.{trial}" for _, task, trial, _ in night.played] == ["1.0", "0.0", "0.1", "1.1"]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_run_that_fails_in_mid_block_is_asked_no_more_and_is_named(names, caplog):
    runs, asked = {name: Run(name) for name in names}, []

    def fails(_, job):
        asked.extend([job] * (job.run.name == "b" and job.run.passed == 3))
        return job in asked

    Night(list(runs.values()), fails=fails)
    assert (runs["a"].passed, runs["b"].passed, len(asked)) == (100, 3, 1)
    assert caplog.messages == ["'b' is stopped, and the others go on. x failed"]


@pytest.mark.parametrize(("lost", "passed"), [(False, 100), (True, 0)])
def test_losing_the_last_worker_gives_up_every_run(lost, passed):
    a, b = Run("a"), Run("b")
    night = Night([a, b], fails=lambda _, job: job.run is b, lost=lost)
    assert (a.passed, "a" in night.failures) == (passed, lost)


@pytest.mark.parametrize("slots", [1, 3])
def test_a_worker_that_fails_is_named_and_costs_no_episode(slots, caplog):
    run, first = Run("a", tasks=3, trials=1, concurrency=slots), iter([True])
    Night([run], ["x", "y"], fails=lambda worker, job: worker == "x" and job.episode and next(first, False))
    assert (run.passed, caplog.messages) == (3, ["x is left out. x failed"])


@pytest.mark.parametrize("hours", [3, 4, 6, 9])
def test_a_deadline_leaves_pairs_for_every_follower_after_slow_loads(hours):
    runs = [Run("a", 100, trials=9), Run("b", 120, trials=9), Run("c", 120, trials=9)]
    Night(runs, load=600, deadline=hours * 3600)
    assert runs[0].passed - 1 <= min(run.passed for run in runs) > hours * 5


def test_an_error_is_not_played_again_in_the_same_night():
    a, b = (
        Run(name, ends=lambda episode: Outcome.PASSED if int(episode.task) else Outcome.SERVER_ERROR) for name in "ab"
    )
    assert len(Night([a, having_played(b, 10)]).played) == 190


def test_each_benchmark_plays_only_its_own_episodes():
    runs = [Run("a", tasks=2, benchmark="small"), Run("a", tasks=5, benchmark="large")]
    Night(runs)
    assert [set(run.episodes) for run in runs] == [set(run.keys) for run in runs]
