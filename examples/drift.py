"""Three workers classify handwritten digits while one scanner degrades; `streameval serve` shows the drop."""

import argparse
import multiprocessing
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import streameval as se

WORKERS, TRAINING_ROWS, BATCH = 3, 900, 16
SCANNERS = np.array(["front desk", "mail room", "warehouse"])


def work(folder: str, model: LogisticRegression, seed: int, drift_after: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    images, digits = load_digits(return_X_y=True)
    random, parent = np.random.default_rng(seed), multiprocessing.parent_process()

    metrics = se.Window(se.Grouped(se.ConfusionMatrix(10)), span="2m", step="2s")
    with se.Store(folder).publish("digits", metrics, every="1s"):
        started = None
        while parent.is_alive():
            rows = random.integers(TRAINING_ROWS, len(digits), BATCH)
            scanner, scans = random.choice(SCANNERS, BATCH), images[rows] / 16
            # Over ten seconds, more and more of the warehouse's scans slip a pixel to the right.
            drift = (time.time() - started - drift_after) / 10 if started else 0
            slipped = (scanner == "warehouse") & (random.random(BATCH) < drift)
            scans[slipped] = np.roll(scans[slipped], 1, axis=1)

            metrics.update(digits[rows], model.predict_proba(scans), group=scanner)
            started = started or time.time()  # The first update compiles, which takes a moment.
            time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="8787")
    parser.add_argument("--drift-after", type=float, default=20, metavar="SECONDS")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    images, digits = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=1000).fit(images[:TRAINING_ROWS] / 16, digits[:TRAINING_ROWS])
    print(
        f"Open the page below. The input drifts after {arguments.drift_after:g} s. Ctrl-C stops.", flush=True
    )

    with tempfile.TemporaryDirectory() as folder:
        workers = [
            multiprocessing.Process(target=work, args=(folder, model, seed, arguments.drift_after))
            for seed in range(WORKERS)
        ]
        for worker in workers:
            worker.start()
        server = subprocess.Popen(
            [sys.executable, "-m", "streameval", "serve", folder, "--port", arguments.port, "--span", "10s"]
        )
        try:
            sys.exit(server.wait())
        except KeyboardInterrupt:
            pass
        finally:
            for process in [server, *workers]:
                process.terminate()
            server.wait()
            for worker in workers:
                worker.join()


if __name__ == "__main__":
    main()
