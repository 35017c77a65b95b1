"""Evaluate a Dask DataFrame on a local cluster: python examples/workers_dask.py"""

import dask.dataframe
import pandas as pd
from dask.distributed import Client
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import streameval as se
from streameval.integrations.dask import evaluate

images, digits = load_digits(return_X_y=True)
model = RidgeClassifier().fit(images[:1000], digits[:1000])
rows = pd.DataFrame({"digit": digits[1000:], "predicted": model.predict(images[1000:])})

if __name__ == "__main__":
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        frame = dask.dataframe.from_pandas(rows, npartitions=4)
        m = evaluate(frame, se.ConfusionMatrix(10), y_true="digit", y_pred="predicted").compute()
    print(f"{m.count} rows, accuracy {m.accuracy():.4f}, macro F1 {m.f1(average='macro'):.4f}")
