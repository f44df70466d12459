"""The CPU's tests of the distributions, with their own oracles, and with the arithmetic moved to a device."""

import numpy as np
import pytest

from nbops._core import as_array, lies_on_gpu, on_device_of, on_host
from nbops.distributions._univariate import Univariate
from tests.distributions import test_accuracy as accuracy
from tests.distributions import test_categorical as categorical
from tests.distributions import test_edges as edges
from tests.distributions import test_interface as interface
from tests.distributions.accuracy import excesses
from tests.gpu.devices import HARDWARE, to_device


@pytest.fixture(autouse=True)
def evaluate_on_device(monkeypatch):
    """Parameters and values go there, a number as an array of no axes, and the result comes back."""
    evaluate, place = Univariate._evaluate, as_array(to_device(np.empty(0)), "place")

    def there(x):
        return on_device_of(as_array(x, "x"), place)

    def evaluate_there(self, method, dtype, *arguments, **options):
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._parameters_and_domains = [(there(x), domain) for x, domain in self._parameters_and_domains]
        if self._PARAMETER_AXES:
            twin._table = there(self._table)
        result = evaluate(twin, method, dtype, *((there(x), domain) for x, domain in arguments), **options)
        assert lies_on_gpu(result)
        return on_host(result)

    monkeypatch.setattr(Univariate, "_evaluate", evaluate_there)


many_digits = accuracy.many_digits
TESTS = [
    accuracy.test_inputs_that_other_libraries_get_wrong,
    categorical.test_probs_are_used_as_given,
    categorical.test_probs_that_do_not_add_up_have_no_moments_or_quantiles,
    categorical.test_a_masked_class,
    categorical.test_infinite_logits_take_all_the_mass,
    categorical.test_a_row_that_is_not_used_gets_no_gradient,
    categorical.test_a_dominant_class_keeps_its_digits,
    categorical.test_log_tails_where_the_mass_underflows,
    edges.test_certain_outcomes,
    edges.test_derivatives_on_a_boundary,
    edges.test_densities_at_the_ends,
    edges.test_moments_that_do_not_exist,
    edges.test_a_quantile_is_a_class_that_has_mass,
    edges.test_the_ends_of_a_support_are_counts_that_can_occur,
    edges.test_a_distance_from_the_centre_may_overflow,
    edges.test_a_ratio_of_parameters_may_underflow,
    interface.test_the_gradient_at_a_bad_parameter_is_nan,
    accuracy.test_poisson_limit,
    accuracy.test_infinite_degrees_of_freedom_give_the_normal,
    accuracy.test_beta_binomial_tails_at_any_n,
    accuracy.test_entropy_and_its_gradient,
    accuracy.test_entropy_of_a_huge_beta_binomial_is_that_of_its_beta,
    edges.test_all_the_mass_at_one_count,
    edges.test_a_sum_does_not_depend_on_its_neighbours,
    edges.test_a_level_that_the_cdf_meets_exactly_gives_that_count,
    edges.test_quantile_inverts_the_cdf_of_a_count,
    edges.test_huge_counts_take_few_steps,
    interface.test_outside_the_support,
    interface.test_a_bad_parameter_gives_nan_for_its_member_alone,
]
globals().update({test.__name__: test for test in TESTS})


@pytest.mark.parametrize(
    "record", accuracy.RECORDS[:: 5 if HARDWARE else 15], ids=lambda record: record["family"]
)
def test_reference_table(record):
    assert {what: excess for what, excess in excesses(record).items() if excess > 1} == {}
