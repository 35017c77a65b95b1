"""Two workers classify handwritten digits and send their counts as bytes; the parent merges them."""

import multiprocessing
from multiprocessing.connection import Connection, wait

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import streameval as se

WORKERS, TRAINING_ROWS, BATCH = 2, 900, 100


def work(rank: int, parent: Connection) -> None:
    images, digits = load_digits(return_X_y=True)
    model = LogisticRegression(max_iter=1000).fit(images[:TRAINING_ROWS] / 16, digits[:TRAINING_ROWS])
    share = slice(TRAINING_ROWS + rank, None, WORKERS)
    images, digits = images[share] / 16, digits[share]

    cm = se.ConfusionMatrix(10)
    for start in range(0, len(digits), BATCH):
        batch = slice(start, start + BATCH)
        cm.update(digits[batch], model.predict_proba(images[batch]))
        parent.send_bytes(cm.drain().to_bytes())  # Only what is new since the last message.


def main() -> None:
    workers = {}
    for rank in range(WORKERS):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        workers[receiver] = multiprocessing.Process(target=work, args=(rank, sender), name=f"worker {rank}")
        workers[receiver].start()
        sender.close()

    total = se.ConfusionMatrix(10)
    while workers:
        for receiver in wait(list(workers)):
            try:
                total += se.from_bytes(receiver.recv_bytes())
            except EOFError:
                finished = workers.pop(receiver)
                finished.join()
                if finished.exitcode:
                    raise SystemExit(f"{finished.name} failed") from None
            else:
                m = total.compute()
                print(
                    f"from {workers[receiver].name}: {m.count:3} rows in all,"
                    f" accuracy {m.accuracy():.3f}, macro F1 {m.f1(average='macro'):.3f}"
                )
    print(f"\n{total.compute()}")


if __name__ == "__main__":
    main()
