"""The differentiable operators of ai.onnx.ml, in which converters write scikit-learn's models."""

from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Ints, Operators, chosen

TRANSFORMS = MappingProxyType(
    {"NONE": lambda x: x, "LOGISTIC": torch.sigmoid, "SOFTMAX": lambda x: x.softmax(-1)}
)


def scaler(x: Tensor, *, offset: Tensor, scale: Tensor) -> Tensor:
    return (x - offset) * scale


def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    if norm == "MAX":
        return x / x.amax(-1, True)
    return F.normalize(x, 1 if norm == "L1" else 2, -1, 1e-30)


def imputer(x: Tensor, *, imputed_value_floats: Tensor, replaced_value_float: float = 0) -> Tensor:
    return torch.where(x.isnan() | (x == replaced_value_float), imputed_value_floats, x)


def linear_regressor(
    x: Tensor,
    *,
    coefficients: Tensor,
    intercepts: Tensor | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    scores = F.linear(x, coefficients.reshape(-1, x.shape[-1]), intercepts)
    return chosen(TRANSFORMS, post_transform, "post_transform")(scores)


def linear_classifier(
    x: Tensor,
    *,
    coefficients: Tensor,
    intercepts: Tensor | None = None,
    post_transform: str = "NONE",
    **labels: Any,
) -> tuple[None, Tensor]:
    """Only its scores, since onnxruntime gives the label."""
    scores = linear_regressor(x, coefficients=coefficients, intercepts=intercepts)
    scores = torch.cat([-scores, scores], 1) if scores.shape[1] == 1 else scores
    return None, chosen(TRANSFORMS, post_transform, "post_transform")(scores)


def feature_vectorizer(*parts: Tensor, inputdimensions: Ints) -> Tensor:
    return torch.cat([part.reshape(len(part), -1) for part in parts], 1)


OPERATORS: Operators = MappingProxyType(
    {
        "Scaler": scaler,
        "Normalizer": normalizer,
        "Imputer": imputer,
        "LinearRegressor": linear_regressor,
        "LinearClassifier": linear_classifier,
        "FeatureVectorizer": feature_vectorizer,
        "ArrayFeatureExtractor": lambda x, columns: torch.atleast_2d(x[..., columns.flatten()]),
        "ZipMap": lambda scores, **labels: scores,
    }
)
