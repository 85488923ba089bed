"""Tells whether the way to a line may have differed from the way that was once watched."""

import ast
from collections.abc import Collection

from trainmend.lookout.objects.mentions import FUNCTIONS, Source, spans


def may_have_strayed(source: Source, line: int, watched: Collection[int]) -> bool:
    """True if its function has, above it, a branch that computes something and in which nothing was seen."""
    functions = [node for node in source.parents if isinstance(node, FUNCTIONS) and spans(node, line)]
    for node in ast.walk(functions[-1] if functions else source.tree):
        if isinstance(node, ast.If) and node.lineno <= line:
            for branch in filter(_computes, (node.body, node.orelse)):
                if not any(spans(statement, seen) for statement in branch for seen in watched):
                    return True
    return False


def _computes(branch: list[ast.stmt]) -> bool:
    values = (each.value for each in branch if isinstance(each, ast.Assign | ast.AugAssign | ast.Return))
    return any(isinstance(value, ast.Call | ast.BinOp) for value in values)
