"""Tests that only `./run test -m slow` runs. Each has a quicker relative that always runs."""

import re

_ALIKE_CASES = (
    "counts|polya-gamma-counts-rich|drifting-counts|drifting-linear-variance"
    "|exact-inflated|exact-counts-rich|sur-mixture-rich"
)
_PATTERNS = (
    rf"contract/test_(promises|calls|posterior|after)\.py.*\[({_ALIKE_CASES})\]",
    r"test_every_model_checks_itself\[(drifting-inflated-rich|exact-hurdle-rich)\]",
    r"test_a_comparison_pairs_the_rows\[(drifting-inflated-rich|exact-hurdle-rich|sur-mixture)\]",
    r"test_river_checks\.py::test_check_estimator\[SURRegressor\]",
    r"test_bytewax_recovery\.py",
    r"test_the_bytewax_example_gives_the_same_forecasts_on_four_workers",
    r"test_promise_7_edited_files_of_a_sparse_model",
    r"fifty_kills_change_no_bit\[(median|sur-t|sur-normal-rich)\]",
    r"test_the_interpreted_models_agree\[every\]",
    r"test_sweeps_keep_the_joint_law\[(dp-mixture|student-t)-slopes\]",
    r"test_promise_1_chains_reach_the_batch_posterior\[student-t\]",
    r"test_steps_along_lines_are_exact\[.*grouped.*slopes\]",
    r"test_shared_shocks_keep_their_sds_however_many_rows_a_time_has\[45-40\]",
    r"test_promise_2_sums_gain_slopes_under_any_law.*options3\]",
    r"test_nearly_normal_counts_match_a_gaussian_process\[batch-",
    r"test_every_law_is_stated_in_the_datas_units\[dp-mixture\]",
    r"test_a_cycle_costs_little_over_a_whole_turn",
)
SLOW = re.compile("|".join(_PATTERNS))
