import sys

import pytest

from project.frames import roomy


@pytest.mark.skipif(sys.platform != "linux", reason="counts page faults")
def test_calls_at_any_depth_take_no_new_memory():
    import resource
    from concurrent.futures import ThreadPoolExecutor

    def descend(depth, calls=200):
        for _ in range(calls):
            descend(0, 0)
        return depth and descend(depth - 1)

    def faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        descend(800)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with ThreadPoolExecutor() as own_stack:
        assert own_stack.submit(roomy(faults)).result() < 100
