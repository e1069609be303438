"""Threads, signals and forks. A script that is not interrupted, or that hangs, runs into its time limit."""

from concurrent.futures import ThreadPoolExecutor

import flatnet
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SETTING = """
        import signal, threading, time
        x = np.random.default_rng(1).normal(size=(4096, 64)).astype(np.float32)
        model = flatnet.Builder(64).dense(512, "relu").dense(4).build()
        w = model.weights
        wanted = np.maximum(x @ w[:32768].reshape(64, 512), 0) @ w[33280:-4].reshape(512, 4)

        def check(outputs):
            print(np.allclose(outputs, wanted, atol=1e-4), flush=True)

        def in_child(*works):
            if os.fork() == 0:
                for work in works:
                    try:
                        work()
                    except flatnet.ForkError as error:
                        print(error, flush=True)
                sys.exit()
            assert os.wait()[1] == 0

        def threads():
            return len(os.listdir("/proc/self/task"))
"""


def test_threads_share_a_model_and_a_trainer(x, y):
    model = oracle.mlp()
    shared, alone = flatnet.Trainer(model), flatnet.Trainer(model)

    def work(index):
        rows = np.tile(x + index / 10, (50, 1))
        assert_allclose(model.predict(rows), oracle.run(model.weights, rows), atol=1e-5)
        assert_allclose(model.jacobian(rows).derivatives, oracle.jacobian(model.weights, rows), atol=1e-5)
        shared.fit(x, y, epochs=20, on_epoch=lambda _: shared.model)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))
    alone.fit(x, y, epochs=320)
    assert_array_equal(shared.model.weights, alone.model.weights)


def test_the_gil_is_released(script):
    # With so long an interval, the main thread gets a turn only if the other gives it up.
    lines = script(
        SETTING
        + """
        sys.setswitchinterval(1000)
        evaluator = model._evaluator("host", flatnet.Schedule())
        trainer = flatnet.Trainer(model)
        outputs = np.empty((4096, 4), np.float32)

        def predict():
            while True:
                evaluator.run(x, outputs)

        for work in (predict, lambda: trainer.fit(x, outputs, epochs=10**9)):
            outputs[:] = 0
            threading.Thread(target=work, daemon=True).start()
            time.sleep(0.2)
            print("ran")
    """
    )
    assert lines == ["ran", "ran"]


@pytest.mark.parametrize(
    "work",
    [
        "heavy.predict(many)",
        "heavy.jacobian(many)",
        "flatnet.Population([heavy] * 2).run(many)",
        "flatnet.Trainer(heavy, flatnet.TrainOptions(batch=None)).fit(many, many)",
        "flatnet.Trainer(model).fit(x[:8], wanted[:8], epochs=10**12)",
        "flatnet.Population([model] * 2).fit(x, wanted, epochs=10**9)",
    ],
)
def test_ctrl_c(script, work):
    lines = script(
        SETTING
        + f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        heavy = flatnet.Builder(1).dense(2048, "tanh").dense(2048, "tanh").dense(1).build()
        many = np.ones((20_000_000, 1), np.float32)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {work}
        except KeyboardInterrupt:
            check(model.predict(x))
            print(flatnet.Trainer(model).fit(x, wanted, epochs=2).epoch)
    """
    )
    assert lines == ["True", "2"]


def test_the_programs_own_handler_decides(script):
    lines = script(
        SETTING
        + """
        def handle(*_):
            print("noted")
            signal.signal(signal.SIGINT, lambda *_: sys.exit())
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

        signal.signal(signal.SIGINT, handle)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        flatnet.Trainer(model).fit(x, wanted, epochs=10**9)
        print("returned")
    """
    )
    assert lines == ["noted"]


def test_importing_starts_nothing(script):
    lines = script(
        SETTING
        + """
        def state():
            print(threads() > 1, "libpocl" in open("/proc/self/maps").read())

        state()
        with flatnet.thread_limit(1):
            model.predict(x, device="host")
        state()
        model.predict(x, device="host")
        state()
        flatnet.devices()
        state()
    """
    )
    assert lines == ["False False", "False False", "True False", "True True"]


def test_a_child_of_a_parent_that_used_the_host_has_threads_and_opencl(script):
    lines = script(
        SETTING
        + """
        check(model.predict(x, device="host"))
        assert threads() == 2
        in_child(
            lambda: check(model.predict(x, device="host")),
            lambda: print(threads()),
            lambda: check(model.predict(x, device="opencl")),
        )
        check(model.predict(x, device="host"))
    """
    )
    assert lines == ["True", "True", "2", "True", "True"]


def test_a_child_of_a_parent_that_used_opencl_has_the_host(script):
    lines = script(
        SETTING
        + """
        check(model.predict(x, device="opencl"))
        trainer = flatnet.Trainer(model, device="opencl")
        trainer.fit(x, wanted, epochs=1)
        population = flatnet.Population([model], device="opencl")
        in_child(
            lambda: check(model.predict(x)),
            lambda: print([device.id for device in flatnet.devices()]),
            lambda: model.predict(x, device="opencl"),
            lambda: trainer.fit(x, wanted),
            lambda: population.run(x),
        )
        check(model.predict(x, device="opencl"))
    """
    )
    assert lines[:3] + lines[6:] == ["True", "True", "['host']", "True"]
    assert all("OpenCL started before this process was forked" in line for line in lines[3:6])


def test_a_child_exits_while_its_parents_opencl_work_is_queued(script):
    lines = script(
        SETTING
        + """
        for _ in range(5):
            population = flatnet.Population([model] * 64, device="opencl")
            in_child()
        print(np.allclose(population.run(x[:1]), wanted[:1], atol=1e-4))
    """
    )
    assert lines == ["True"]


def test_a_fork_during_another_threads_call_is_an_error(script):
    lines = script(
        SETTING
        + """
        trainer = flatnet.Trainer(model)
        started, forked = threading.Event(), threading.Event()
        hold = lambda _: started.set() or forked.wait()
        thread = threading.Thread(target=lambda: trainer.fit(x, wanted, epochs=1, on_epoch=hold))
        thread.start()
        started.wait()
        in_child(lambda: trainer.model)
        forked.set()
        thread.join()
        in_child(lambda: check(model.predict(x)))
    """
    )
    assert "while another thread was inside flatnet" in lines[0]
    assert lines[1:] == ["True"]


def test_a_pool_of_forked_workers(script):
    lines = script(
        SETTING
        + """
        import multiprocessing
        check(model.predict(x))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            check(np.concatenate(pool.map(model.predict, np.split(x, 4))))
    """
    )
    assert lines == ["True", "True"]


def test_a_child_has_the_host_after_scikit_learn_has_started_its_openmp(script):
    lines = script(
        SETTING
        + """
        import sklearn.cluster
        sklearn.cluster.KMeans(2, n_init=1).fit(x)
        check(model.predict(x, device="host"))
        in_child(lambda: check(model.predict(x, device="host")))
    """
    )
    assert lines == ["True", "True"]


def test_the_programs_signal_handlers_survive_a_large_call(script):
    lines = script(
        SETTING
        + """
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        check(model.predict(x))
        signal.raise_signal(signal.SIGUSR1)
    """
    )
    assert lines == ["True", "handled"]
