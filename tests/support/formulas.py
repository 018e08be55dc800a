"""Expressions written as nested tuples."""

from triad_server.model.expressions import Expression

A, B = Expression("input", position=0), Expression("input", position=1)


def formula(operation, *operands):
    def part(given):
        if isinstance(given, tuple):
            return formula(*given)
        return given if isinstance(given, Expression) else Expression("number", number=given)

    return Expression(operation, tuple(map(part, operands)))
