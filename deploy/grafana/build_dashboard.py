"""Prints the Grafana dashboard.

python deploy/grafana/build_dashboard.py > deploy/grafana/dashboards/lpel.json
"""

from itertools import count

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import (
    BigValueColorMode,
    DataSourceRef,
    LegendDisplayMode,
    LegendPlacement,
)
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DynamicConfigValue,
    VariableOption,
    VariableRefresh,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
INSTANCE = 'instance="$instance"'
JOBS = f'{INSTANCE}, job_name=~"$job_name"'
RECORDS_A_SECOND = "suffix: records/s"
DASHED = [DynamicConfigValue(id_val="custom.lineStyle", value={"fill": "dash", "dash": [10, 10]})]
SAVING = (
    "Modelled energy, against the same work in the same time on the same chip at top speed. "
    "Both are figures of the power model, not measurements."
)


def rate(series: str, where: str = INSTANCE) -> str:
    return f"rate(lpel_{series}{{{where}}}[$__rate_interval])"


def level(series: str) -> str:
    return f"lpel_{series}{{{JOBS}}}"


def in_range(series: str) -> str:
    return f"sum(increase(lpel_{series}{{{INSTANCE}}}[$__range]))"


def chart(title: str, unit: str, span: int, description: str, queries: dict[str, str]) -> timeseries.Panel:
    """`queries` are by legend. Thresholds and targets are dashed."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .span(span)
        .height(7)
        .axis_soft_min(0)
        .legend(legend.placement(LegendPlacement.BOTTOM))
    )
    for letter, (name, query) in zip("ABC", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(letter).expr(query).legend_format(name))
        if name.endswith(("threshold", "target", "top speed", "allowance", "interval")):
            panel.override_by_query(letter, DASHED)
    return panel


def figure(title: str, unit: str, description: str, query: str) -> stat.Panel:
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .unit(unit)
        .span(6)
        .height(4)
        .color_mode(BigValueColorMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
    )


def predictor(title: str, signal: str, unit: str) -> timeseries.Panel:
    of = f'lpel_governor_signal{{{INSTANCE}, signal="%s"}}'
    queries = {"predicted": of % signal, "threshold": of % f"{signal}_threshold"}
    return chart(title, unit, 12, "Only while the governor is ema, paper or paper-dfs.", queries)


def overview() -> list[stat.Panel]:
    used, at_top = in_range("island_energy_joules_total"), in_range("top_speed_energy_joules_total")
    return [
        figure(
            "Energy saved (modelled)", "percentunit", SAVING, f"round(1 - {used} / ({at_top} > 0), 0.001)"
        ),
        figure("Joules saved (modelled)", "joule", SAVING, f"round({at_top} - {used}, 0.01)"),
        figure("Jobs running", "none", "", f"sum(lpel_jobs_running{{{INSTANCE}}}) or vector(0)"),
        figure("Cores alive", "none", "", f"lpel_cores{{{INSTANCE}}}"),
    ]


def papers_panels() -> list[timeseries.Panel]:
    offered = {"{{job_name}}": rate("records_offered_total", JOBS)}
    finished = {"{{job_name}}": rate("records_finished_total", JOBS)}
    power = {
        "{{energy}}": f"{rate('energy_joules_total')} > 0",
        "modelled at top speed": rate("top_speed_energy_joules_total"),
    }
    return [
        chart("Input rate", RECORDS_A_SECOND, 12, "What the sources offer, admitted or not.", offered),
        chart("Output rate", RECORDS_A_SECOND, 12, "Input records finished.", finished),
        predictor("Predicted overload", "overload", "percentunit"),
        predictor("Predicted waiting cores", "waiting", "none"),
        chart("Power", "watt", 24, "While jobs run. Measured if every machine has sensors.", power),
    ]


def jobs() -> list[timeseries.Panel]:
    buckets = rate("latency_seconds_bucket", JOBS)
    latency = {
        "{{job_name}} p99": f"histogram_quantile(0.99, {buckets})",
        "{{job_name}} p50": f"histogram_quantile(0.5, {buckets})",
        "{{job_name}} target": level("latency_target_seconds"),
    }
    over = f"{rate('records_over_target_total', JOBS)} / ({rate('latency_seconds_count', JOBS)} > 0)"
    lost = {
        "{{job_name}} dropped": rate("records_dropped_total", JOBS),
        "{{job_name}} dead-lettered": rate("records_dead_lettered_total", JOBS),
    }
    backlog = {
        "{{job_name}}": level("backlog_records"),
        "{{job_name}}, of that at the source": level("source_backlog_records"),
    }
    return [
        chart("Latency against target", "s", 12, "Quantiles are interpolated within buckets.", latency),
        chart("Records over target", "percentunit", 12, "The target allows 1%.", {"{{job_name}}": over}),
        chart("Backlog", "short", 12, "Input records that are due and not finished.", backlog),
        chart("Dropped and dead-lettered", RECORDS_A_SECOND, 12, "", lost),
    ]


def recovery() -> list[timeseries.Panel]:
    age = {
        "{{job_name}}": level("checkpoint_age_seconds"),
        "{{job_name}} interval": level("checkpoint_interval_seconds"),
    }
    restarts = {
        "{{role}}": f"lpel_restarts_total{{{INSTANCE}}}",
        "job {{job_name}}": level("job_restarts_total"),
        "job {{job_name}} given up": level("jobs_given_up_total"),
    }
    deadlines = {
        "{{job_name}} time left": level("deadline_remaining_seconds"),
        "{{job_name}} expected to spare": level("deadline_slack_seconds"),
    }
    return [
        chart("Age of the last checkpoint", "s", 8, "A job takes none while no records come.", age),
        chart("Restarts", "none", 8, "Of processes, and of detached jobs.", restarts),
        chart("Deadlines", "s", 8, "A job that has less than nothing to spare will be late.", deadlines),
    ]


def stages() -> list[timeseries.Panel]:
    stage = "{{job_name}}: {{index}} {{stage}}"
    lag = {
        stage: level("stage_watermark_lag_seconds"),
        f"{stage} allowance": level("stage_watermark_allowance_seconds"),
    }
    return [
        chart("Cores at work", "none", 12, "", {stage: rate("stage_busy_seconds_total", JOBS)}),
        chart("Queue", "short", 12, "In records.", {stage: level("stage_queue_records")}),
        chart("Watermark lag", "s", 12, "The clock less the step's watermark.", lag),
        chart("State", "bytes", 12, "Estimated, in memory and on disk.", {stage: level("stage_state_bytes")}),
    ]


def islands() -> list[timeseries.Panel]:
    island, emulated = "island {{island}}", "Only on an emulated or controlled chip."
    busy = f"{rate('tile_busy_seconds_total')} / lpel_tile_cores{{{INSTANCE}}}"
    decisions = {"{{governor}}: {{reason}}": rate("governor_decisions_total")}
    return [
        chart(
            "Frequency", "hertz", 8, emulated, {"tile {{tile}}": f"lpel_tile_frequency_hertz{{{INSTANCE}}}"}
        ),
        chart("Voltage", "volt", 8, emulated, {island: f"lpel_island_voltage_volts{{{INSTANCE}}}"}),
        chart("Island power", "watt", 8, "", {island + ", {{energy}}": rate("island_energy_joules_total")}),
        chart("Busy share", "percentunit", 12, "", {"tile {{tile}}": busy}),
        chart("Decisions", "suffix:/s", 12, "", decisions),
    ]


def variable(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def build() -> dashboard.Dashboard:
    job_names = variable("job_name", f"lpel_jobs_running{{{INSTANCE}}}").multi(True).include_all(True)
    board = (
        dashboard.Dashboard("RALPEL")
        .uid("lpel")
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(variable("instance", "lpel_instance_info"))
        .with_variable(job_names.all_value(".*").current(VariableOption(text="All", value="$__all")))
    )
    rows = {
        "Overview": overview(),
        "The control loop, as the paper draws it": papers_panels(),
        "Jobs": jobs(),
        "Checkpoints, restarts and deadlines": recovery(),
        "Stages": stages(),
        "Islands": islands(),
    }
    ids = count(1)
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels:
            board.with_panel(panel.id(next(ids)))
    return board


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build().build()))
