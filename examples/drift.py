"""Three workers classify handwritten digits while one scanner fades, and the labels come late.

The estimated accuracy falls first, an alarm names the scanner, and the labels then confirm it.
"""

import argparse
import collections
import itertools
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

WORKERS, TRAINING_ROWS, BATCH = 3, 900, 32
SCANNERS = np.array(["front desk", "mail room", "warehouse"])
IMAGES, DIGITS = load_digits(return_X_y=True)
TRAINING, UNSEEN = np.split(np.random.default_rng(0).permutation(len(DIGITS)), [TRAINING_ROWS])


def scan(rows, random, faded=0.0):
    """A little noise is normal. A fading lamp leaves less and less of the digit."""
    images = IMAGES[rows] * (1 - faded) + IMAGES.mean(axis=0) * faded
    return images / 16 + random.normal(0, 0.2, images.shape)


def by_scanner_and_second(accumulator):
    return se.Window(se.Grouped(accumulator), span="3m", step="1s")


def work(number, folder, model, estimated, drift_after, label_delay):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    random, parent = np.random.default_rng(number), multiprocessing.parent_process()
    estimates, unchecked, started = by_scanner_and_second(estimated), collections.deque(), None

    publisher = se.Store(f"{folder}/store").publish("estimated", estimates, every="1s")
    with publisher, se.Join.open(f"{folder}/labels.db") as join:
        for batch in itertools.takewhile(lambda _: parent.is_alive(), itertools.count()):
            rows, scanner = random.choice(UNSEEN, BATCH), random.choice(SCANNERS, BATCH)
            fading = np.clip((time.time() - started - drift_after) / 5, 0, 0.6) if started else 0
            scores = model.predict_proba(scan(rows, random, fading * (scanner == "warehouse")[:, None]))

            ids = [f"{number}-{batch}-{row}" for row in range(BATCH)]
            estimates.update(None, scores, group=scanner)
            join.predictions(ids, scores, group=scanner)

            # In real life another process would send these, weeks later.
            unchecked.append((time.time() + label_delay, ids, DIGITS[rows]))
            while unchecked and unchecked[0][0] < time.time():
                join.labels(*unchecked.popleft()[1:])
            started = started or time.time()  # The first update compiles, which takes a moment.
            time.sleep(0.1)


def watch(store, join, server):
    """Put the labelled counts on the page beside the estimates, and print each new alarm."""
    told = set()
    while server.poll() is None:
        store.write("labelled", join.read(), writer="join")
        for name in store.names():
            for change in store.read(name).series().changes("accuracy"):
                if change.group and not change.ended and (name, change.group) not in told:
                    told.add((name, change.group))
                    print(
                        f"Alarm: the {name} accuracy of {change.group} fell from {change.before:.2f} to"
                        f" {change.after:.2f}, starting at {change.start:%H:%M:%S} UTC.",
                        flush=True,
                    )
        time.sleep(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="8787")
    parser.add_argument("--drift-after", type=float, default=25, metavar="SECONDS")
    parser.add_argument("--label-delay", type=int, default=10, metavar="SECONDS")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    random = np.random.default_rng(WORKERS)
    training, test = np.tile(TRAINING, 3), np.tile(UNSEEN, 5)
    model = LogisticRegression(C=0.3, max_iter=300).fit(scan(training, random), DIGITS[training])
    reference = se.evaluate(se.Curves(10), DIGITS[test], model.predict_proba(scan(test, random)))
    print(
        f"Open the page below. A scanner fades after {arguments.drift_after:g} s, and labels come"
        f" {arguments.label_delay} s late. Ctrl-C stops.",
        flush=True,
    )

    with tempfile.TemporaryDirectory() as folder:
        store, template = se.Store(f"{folder}/store"), by_scanner_and_second(se.ConfusionMatrix(10))
        join = se.Join(template, f"{folder}/labels.db", wait=f"{arguments.label_delay + 2}s")
        store.write("labelled", join.read(), writer="join")
        shared = folder, model, se.Estimated(reference), arguments.drift_after, arguments.label_delay
        workers = [multiprocessing.Process(target=work, args=(number, *shared)) for number in range(WORKERS)]
        for worker in workers:
            worker.start()
        serve = ["serve", f"{folder}/store", "--port", arguments.port, "--span", "10s"]
        server = subprocess.Popen([sys.executable, "-m", "streameval", *serve])
        try:
            watch(store, join, server)
            sys.exit(server.returncode)
        except KeyboardInterrupt:
            pass
        finally:
            for process in [server, *workers]:
                process.terminate()
            server.wait()
            for worker in workers:
                worker.join()
            join.close()


if __name__ == "__main__":
    main()
