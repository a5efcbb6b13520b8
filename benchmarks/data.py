"""Seeded truths and predictions, of the kinds that the tables share."""

import numpy as np
import torch

ROWS = 10_000_000
SIZES = {"256": 256, "100,000": 100_000, "10M": ROWS}
rng = np.random.default_rng(0)
tensor = torch.from_numpy


def label_pair(rows, classes=10):
    truth = rng.integers(0, classes, rows)
    return truth, np.where(rng.random(rows) < 0.8, truth, rng.integers(0, classes, rows))


def score_rows(rows, classes):
    truth, favoured = label_pair(rows, classes)
    scores = rng.random((rows, classes), np.float32)
    scores[np.arange(rows), favoured] += 1
    return truth, scores


def logit_rows(size, classes=10):
    """Rows of class scores: `size` rows, or 10M scores if that is fewer."""
    return score_rows(min(size, ROWS // classes), classes)


def binary_scores(rows):
    truth = rng.integers(0, 2, rows)
    return truth, (1 / (1 + np.exp(0.5 - rng.normal(truth)))).astype(np.float32)


def value_pair(rows):
    truth = rng.lognormal(1, 0.5, rows).astype(np.float32)
    return truth, truth * rng.lognormal(0, 0.3, rows).astype(np.float32)


def graded_rows(rows, items=20):
    """A row of relevance and scores for each query, with `rows` items in all. No scores tie."""
    shape = max(rows // items, 8), items
    relevance = rng.choice(4, shape, p=[0.8, 0.1, 0.06, 0.04]).astype(np.float32)
    relevance[np.arange(len(relevance)), rng.integers(0, items, len(relevance))] = 1
    ranks = (relevance / 2 + rng.normal(size=shape)).argsort().argsort()
    return relevance, (ranks + 1).astype(np.float32) / items


def marked_rows(rows):
    relevance, scores = graded_rows(rows)
    return (relevance > 0).astype(np.int64), scores


def member_rows(rows, members=9):
    truth, pred = value_pair(min(rows, ROWS // 10))
    return truth, pred[:, None] + rng.standard_normal((len(truth), members), np.float32)


def quantile_rows(rows, levels=9):
    truth, members = member_rows(rows, levels)
    return truth, np.sort(members)


def interval_rows(rows):
    return quantile_rows(rows, 2)


def distribution_rows(rows, classes=10):
    return tuple(rng.dirichlet([2] * classes, (2, min(rows, ROWS // classes))).astype(np.float32))
