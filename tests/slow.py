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
    r"fifty_kills_change_no_bit\[(median|sur-t|sur-normal-rich|quantiles-rich)\]",
    r"test_the_interpreted_models_agree\[every\]",
    r"test_sweeps_keep_the_joint_law\[(dp-mixture|student-t)-slopes\]",
    r"test_promise_1_chains_reach_the_batch_posterior\[student-t\]",
    r"test_steps_along_lines_are_exact\[.*grouped.*slopes\]",
    r"test_shared_shocks_keep_their_sds_however_many_rows_a_time_has\[45-40\]",
    r"test_promise_2_sums_gain_slopes_under_any_law.*options3\]",
    r"test_nearly_normal_counts_match_a_gaussian_process\[batch-",
    r"test_every_law_is_stated_in_the_datas_units\[dp-mixture\]",
    r"test_a_cycle_costs_little_over_a_whole_turn",
    r"test_few_events_and_a_curved_ridge_have_the_widths_of_quadrature\[.*truth[256]-",
    r"test_tiers_give_the_dense_posterior\[(groups within levels|a mixture)\]",
    r"test_quantile_fits\.py::test_intervals_cover\[(t_errors|sampling_weights)\]",
    r"test_intervals_cover_after_a_long_stream\[(0.05-inf|10000.0-0.2)\]",
    r"test_geweke_hamiltonian\[(atoms|poisson)\]",
    r"test_sweeps_of_two_sites_forecast_nearly_as_well_as_the_shuffled_rows\[.*-1\]",
    r"test_flight_delays\[planned\]",
    r"test_promises_1_and_2_bikes_in_time_order_need_no_notice\[24\]",
    r"test_dead_levels_go_and_the_live_ones_are_forecast_as_before\[b-C\(g\)-1000\]",
    r"test_the_example_keeps_a_checkpoint_for_each_key",
    r"test_metropolis_steps_for_the_labels_and_overrelaxation_keep_it\[slopes\]",
    r"test_the_test_fails_when_the_conditional_of_a_correlation_is_broken",
)
SLOW = re.compile("|".join(_PATTERNS))
