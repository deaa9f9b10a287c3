import threading

import pytest

from cropctl.job.worker.pool import Pool, Stopped
from cropctl.job.worker.worker import MemoryBudget


@pytest.fixture
def pool():
    pool = Pool(4)
    yield pool
    pool.stop()


def test_nested_maps_keep_their_order(pool):
    def table():
        return list(pool.map(lambda row: list(pool.map(lambda column: (row, column), range(30))), range(30)))

    expected = [[(row, column) for column in range(30)] for row in range(30)]
    assert [future.result() for future in [pool.submit(table) for _ in range(6)]] == [expected] * 6


def test_one_task_gets_the_help_of_every_thread(pool):
    everyone = threading.Barrier(4, timeout=30)
    assert sorted(pool.run(lambda: list(pool.map(lambda _: everyone.wait(), range(4))))) == [0, 1, 2, 3]


def test_few_results_wait_for_a_slow_reader(pool):
    started = []

    def lead():
        return max(len(started) - index for index, _ in enumerate(pool.map(started.append, range(500))))

    assert pool.run(lead) <= 2 * pool.size + 1


def test_an_error_in_a_helper_reaches_the_task(pool):
    with pytest.raises(ZeroDivisionError):
        pool.run(lambda: list(pool.map(lambda n: 1 / (n - 17), range(100))))


def test_a_stopped_pool_ends_its_tasks(pool):
    began = threading.Event()

    def endless():
        while True:
            list(pool.map(lambda _: began.set(), range(10)))

    futures = [pool.submit(endless) for _ in range(6)]
    began.wait()
    pool.stop()
    assert all(isinstance(future.exception(30), Stopped) for future in futures)


def test_claims_stay_within_the_budget_and_a_larger_one_runs_alone(pool):
    budget, held, lock = MemoryBudget.among_threads(100), [], threading.Lock()

    def hold(amount):
        with budget.claim(amount, pool.check):
            with lock:
                held.append(amount)
                together = list(held)
            list(pool.map(abs, range(20)))
            with lock:
                held.remove(amount)
        return together

    seen = pool.run(lambda: list(pool.map(hold, [40, 70, 10, 500, 30] * 40)))
    assert all(sum(together) <= 100 or together == [500] for together in seen)
