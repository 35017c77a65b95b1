"""NannyML's side of the estimates section. It runs in NannyML's own environment, which lacks streameval.

`python cbpe.py NAME FILE` saves one of NannyML's data sets to FILE, with CBPE's estimates of its chunks.
`python cbpe.py time FILE` reads such a file, and for each line on its input, fits, estimates and prints.
"""

import json
import os
import sys
import warnings

os.environ["NML_DISABLE_USAGE_LOGGING"] = os.environ["NML_DISABLE_USER_ANALYTICS"] = "1"

import nannyml
import numpy as np
import pandas as pd

METRICS = ["accuracy", "precision", "recall", "roc_auc"]
# The loader, the columns of the truth and of the scores, and the rows in a chunk.
DATA = {
    "employment": ("us_census_ma_employment_data", "employed", "predicted_probability", 5000),
    "california_housing": ("modified_california_housing_dataset", "clf_target", "y_pred_proba", 720),
    "car_loan": ("synthetic_car_loan_dataset", "repaid", "y_pred_proba", 5000),
    "credit_cards": ("synthetic_multiclass_classification_dataset", "y_true", "y_pred_proba_", 6000),
}


def frame(scores: np.ndarray, **columns: np.ndarray) -> pd.DataFrame:
    if scores.ndim == 1:
        return pd.DataFrame({"score": scores, "pred": (scores >= 0.5) * 1, **columns})
    return pd.DataFrame(
        {f"score{c}": own for c, own in enumerate(scores.T)} | {"pred": scores.argmax(1)} | columns
    )


def estimate(reference: pd.DataFrame, live: pd.DataFrame, chunk: int) -> np.ndarray:
    """Each whole chunk's metrics."""
    scores = dict(enumerate(live.columns[:-1])) if len(live.columns) > 2 else "score"
    cbpe = nannyml.CBPE(
        METRICS,
        y_pred_proba=scores,
        y_pred="pred",
        y_true="truth",
        problem_type="classification_binary" if scores == "score" else "classification_multiclass",
        chunker=nannyml.SizeBasedChunker(chunk, incomplete="drop"),
    )
    table = cbpe.fit(reference).estimate(live).filter(period="analysis").to_df()
    return np.stack([table[name, "value"].to_numpy(float) for name in METRICS], 1)


def save(name: str, path: str) -> None:
    loader, truth, score, chunk = DATA[name]
    reference, live, targets = getattr(nannyml, f"load_{loader}")()
    columns = [column for column in live.columns if column.startswith(score)]
    codes = {column.removeprefix(score): code for code, column in enumerate(columns)}
    known, later = (
        (own[truth].map(codes) if len(columns) > 1 else own[truth]).to_numpy(int)
        for own in (reference, targets)
    )
    before, scores = (own[columns].to_numpy().squeeze() for own in (reference, live))
    cbpe = estimate(frame(before, truth=known), frame(scores), chunk)
    np.savez(path, known=known, before=before, later=later, scores=scores, chunk=chunk, cbpe=cbpe)


def serve(path: str) -> None:
    data = np.load(path)
    reference, live = frame(data["before"], truth=data["known"]), frame(data["scores"])
    for _ in sys.stdin:
        print(json.dumps(estimate(reference, live, int(data["chunk"])).tolist()), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, path = sys.argv[1:]
    serve(path) if name == "time" else save(name, path)
