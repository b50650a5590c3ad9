"""Measuring and running trained models."""

from cntk.eval.evaluator import Evaluator
from cntk.eval.streaming import ModelEvaluation, VariableLayout, VariableSchema

__all__ = ["Evaluator", "ModelEvaluation", "VariableLayout", "VariableSchema"]
