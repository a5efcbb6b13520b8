"""Write digits.csv: a logistic regression's predictions on held-out handwritten digits.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0).
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

images, digits = load_digits(return_X_y=True)
train, test = slice(0, 900), slice(900, None)
model = LogisticRegression(max_iter=1000).fit(images[train] / 16, digits[train])
probabilities = model.predict_proba(images[test] / 16)
ink = images[test].sum(axis=1)
pl.DataFrame(
    {
        "id": np.arange(len(digits))[test],
        "label": digits[test],
        "prediction": probabilities.argmax(axis=1),
        "confidence": probabilities.max(axis=1).round(4),
        "stroke": np.where(ink > np.median(ink), "heavy", "light"),
    }
).write_csv(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("digits.csv"))
