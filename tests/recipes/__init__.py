"""One new op of each family. Their cases join the table, and no other file knows of them."""

from tests.recipes import batched, elementwise, reduction, segmented

CASES = [*elementwise.CASES, *reduction.CASES, *batched.CASES, *segmented.CASES]
