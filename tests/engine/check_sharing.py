"""Checks that contexts at batch 1 share a GPU, with the bits that each gives alone and without a hang.

usage: python -m tests.engine.check_sharing MODEL.tfuse... [--seconds 60]

For that long, two processes run eight contexts each, a thread for each context. One more thread of the first
keeps the card busy with PyTorch's kernels: in turn, one that holds a multiprocessor for a second, and large
matrix products.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorfuse

THREADS = 8


def keep_busy(end):
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        matrix = torch.ones(16384, 16384, device="cuda", dtype=torch.float16)
        while time.monotonic() < end:
            torch.cuda._sleep(2_000_000_000)
            for _ in range(20):
                matrix @ matrix
            torch.cuda.current_stream().synchronize()


def count_runs(context, inputs, alone, end):
    runs = 0
    while time.monotonic() < end:
        assert np.array_equal(context.run(inputs[runs % 2])[0], alone[runs % 2]), f"run {runs} differs"
        runs += 1
    return runs


def share(paths, seconds, start, with_torch):
    models = [tensorfuse.Model(path) for path in paths]
    jobs = []
    for i in range(THREADS):
        context = tensorfuse.Context(models[i % len(models)], device="cuda", batch=1)
        inputs = np.random.default_rng(i).standard_normal((2, 1, *context.input.shape), np.float32)
        jobs.append((context, inputs, [context.run(one)[0] for one in inputs]))
    if with_torch:
        keep_busy(0)
    start.wait(120)
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(THREADS + 1) as pool:
        busy = pool.submit(keep_busy, end) if with_torch else None
        counts = [future.result() for future in [pool.submit(count_runs, *job, end) for job in jobs]]
        if busy:
            busy.result()
    print("runs of each context", "beside PyTorch:" if with_torch else "in the other process:", *counts)
    assert min(counts) > 1


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+")
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    start = spawn.Barrier(2)
    processes = [
        spawn.Process(
            target=share, args=(arguments.models, arguments.seconds, start, with_torch), daemon=True
        )
        for with_torch in (True, False)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(arguments.seconds + 120)
    passed = all(process.exitcode == 0 for process in processes)
    print("ok" if passed else "FAIL")
    return not passed


if __name__ == "__main__":
    sys.exit(main())
