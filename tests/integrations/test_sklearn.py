"""`Scorer` against scikit-learn's own scorers."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as sk
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from streameval.integrations.sklearn import Scorer
from tests.streams import close


def rows(labels, size=300):
    X, y = make_classification(size, 6, n_informative=4, n_classes=len(labels), random_state=0)
    return X, np.array(labels)[y]


def assert_same(estimator, X, y, theirs, pos_label=None, **options):
    """`theirs` maps each of our names to scikit-learn's scorer."""
    ours = Scorer(list(theirs), pos_label=pos_label)
    found = cross_validate(estimator, X, y, scoring=ours, cv=3, error_score="raise", **options)
    expected = cross_validate(estimator, X, y, scoring=theirs, cv=3, error_score="raise")
    assert found.keys() == expected.keys()
    for name in theirs:
        assert found[f"test_{name}"] == close(expected[f"test_{name}"], 1e-9), name


@pytest.mark.parametrize("labels", [[0, 1, 2], [7, -3, 20], ["dog", "cat", "fox"], [1.0, 2.0, 3.0]])
def test_several_classes(labels):
    theirs = {name: name for name in ("accuracy", "f1_macro", "recall_weighted", "neg_log_loss")}
    theirs |= {"mcc": "matthews_corrcoef", "roc_auc": "roc_auc_ovr", "top2_accuracy": "top_k_accuracy"}
    X, y = rows(labels)
    assert_same(make_pipeline(StandardScaler(), LogisticRegression()), pd.DataFrame(X), pd.Series(y), theirs)


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [-1, 1]])
@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), RidgeClassifier(), FixedThresholdClassifier(LogisticRegression(), threshold=0.2)],
)
def test_two_classes(estimator, labels):
    assert_same(estimator, *rows(labels), {name: name for name in ("f1", "roc_auc", "average_precision")})


def test_two_classes_with_names():
    X, y = rows(["fraud", "ok"])
    assert_same(LogisticRegression(), X, y, {name: name for name in ("accuracy", "roc_auc", "neg_log_loss")})
    average_precision = sk.make_scorer(
        sk.average_precision_score, response_method="decision_function", pos_label="fraud"
    )
    theirs = {"f1": sk.make_scorer(sk.f1_score, pos_label="fraud"), "average_precision": average_precision}
    assert_same(RidgeClassifier(), X, y, theirs, pos_label="fraud", n_jobs=2)
    for name in theirs:
        with pytest.raises(ValueError, match="pos_label"):
            Scorer([name])(RidgeClassifier().fit(X, y), X, y)


def test_curves_of_many_rows_are_exact():
    assert_same(LogisticRegression(), *rows([0, 1], 300_000), {"average_precision": "average_precision"})


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), OneVsRestClassifier(LogisticRegression())])
def test_multilabel(estimator):
    theirs = {"f1_micro": "f1_micro", "exact_match": "accuracy", "roc_auc": "roc_auc"}
    assert_same(estimator, *make_multilabel_classification(200, random_state=0), theirs)


def test_weights_and_a_class_that_training_lacked():
    X, y = rows(["a", "b", "c"])
    model, weights = LogisticRegression().fit(X[y != "b"], y[y != "b"]), np.arange(len(y)) % 3 + 0.5
    scores = np.insert(model.predict_proba(X), 1, 0, axis=1)
    expected = {
        "f1_macro": sk.f1_score(y, model.predict(X), average="macro", sample_weight=weights),
        "recall/b": 0,
        "neg_log_loss": -sk.log_loss(y, scores, sample_weight=weights),
    }
    assert Scorer(["f1_macro", "recall/b", "log_loss"])(model, X, y, weights) == close(expected)


def test_a_search_chooses_the_lowest_loss():
    def best(scoring):
        search = GridSearchCV(LogisticRegression(), {"C": [1e-4, 1]}, scoring=scoring, refit="neg_log_loss")
        return search.fit(*rows([0, 1]), sample_weight=np.arange(300) % 3 + 0.5).best_score_

    assert best(Scorer(["log_loss"])) == close(best(["neg_log_loss"]))


def test_the_estimator_is_asked_once_for_each_kind_of_answer():
    calls = []

    class Watched(LogisticRegression):
        def decision_function(self, X):  # Both predict and predict_proba call it.
            calls.append(len(X))
            return super().decision_function(X)

    X, y = rows([0, 1, 2])
    Scorer(["accuracy", "mcc", "roc_auc", "ece", "brier", "mrr"])(Watched().fit(X, y), X, y)
    assert calls == [300, 300]


def test_refusals():
    with pytest.raises(ValueError, match="no metric is named 'f1_marco'"):
        Scorer(["f1_marco"])
    X, y = rows([0, 1])
    with pytest.raises(ValueError, match="no predict_proba"):
        Scorer(["ece"])(RidgeClassifier().fit(X, y), X, y)
    with pytest.raises(ValueError, match="fbeta needs its beta"):
        Scorer(["fbeta"])
    X, y = rows(["low", "mid", "high"])  # Three classes make three pairs, so the shape tells nothing.
    model = make_pipeline(SVC(decision_function_shape="ovo")).fit(X, y)
    with pytest.raises(ValueError, match="pairs of classes"):
        Scorer(["roc_auc"])(model, X, y)
    with pytest.raises(ValueError, match="classes in order"):
        Scorer(["kappa_quadratic"])(model, X, y)
