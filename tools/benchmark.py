"""Times packgrad beside PyTorch, JAX and LiteRT, in one run on one core. Needs extra 'bench'."""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ALL_CORES = os.sched_getaffinity(0)


def use_one_core() -> None:
    """Must come before the libraries are imported, since they size their thread pools then."""
    os.sched_setaffinity(0, {max(ALL_CORES)})
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"


def hardware(*peers: str) -> str:
    import packgrad as pg

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in peers)
    return f"{names[0] if names else platform.machine()}, {pg.core.isa}; {versions}"


def peers_on_all_cores(model: str, rounds: int) -> dict[str, float]:
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    own_core = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL_CORES)  # for the child to inherit
    result = subprocess.run(
        [sys.executable, __file__, "--peers-on-all-cores", f"--rounds={rounds}", model],
        env=environment,
        check=True,
        stdout=subprocess.PIPE,
    )
    os.sched_setaffinity(0, own_core)
    times: dict[str, float] = json.loads(result.stdout)
    return times


def race(models: list[str], rounds: int, chart: Path | None) -> None:
    from bench import races
    from bench.peak import peak_multiply_adds
    from packgrad.support.console import show, table

    by_model = {model: [race for race in races.RACES if race.model == model] for model in models}
    rows, results, peak = [], {}, peak_multiply_adds()
    for model, own in by_model.items():
        entrants = list(dict.fromkeys(e for race in own for e in (race.ours, race.peer)))
        results[model] = races.microseconds(model, entrants, rounds)
        peak = max(peak, peak_multiply_adds())  # one low reading would flatter every row
    for model, own in by_model.items():
        times = results[model]
        limit = 1e6 * races.multiply_adds(races.MODELS[model]()) / peak
        for _, ours, peer, target in own:
            ratio = times[peer] / times[ours]
            rows.append(
                (
                    *(f"{model} {ours[0]}, {ours[1]} at once", f"{times[ours]:.4g}"),
                    *(f"{limit / times[ours]:.0%}", f"{peer[0]}, {peer[1]} at once"),
                    *(f"{times[peer]:.4g}", f"{ratio:.2f}", f"{target:g}"),
                    "" if ratio >= target else "MISSED",
                )
            )
        if model == "har":
            ours_time = times["float", 1]
            for name, time in peers_on_all_cores(model, rounds).items():
                peer_name = f"{name}, 64 at once, {len(ALL_CORES)} cores"
                first = ("har float, 1 at once", f"{ours_time:.4g}", f"{limit / ours_time:.0%}")
                rows.append((*first, peer_name, f"{time:.4g}", f"{time / ours_time:.2f}", "", ""))
    columns = ["packgrad", "us/sample", "of peak", "peer", "us/sample", "ratio", "target", ""]
    machine = hardware("torch", "jax")
    show(table(columns, rows), f"{machine}; one core's peak is {2 * peak / 1e9:.0f} GFLOP/s")
    if chart:
        from bench.chart import draw

        draw(results, chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="the models to race; by default all")
    parser.add_argument("--rounds", type=int, default=10, help="timed runs of each contender")
    parser.add_argument("--chart", type=Path, help="also draw the times into this image file")
    parser.add_argument("--costs", action="store_true", help="measure overheads and scaling")
    parser.add_argument("--tflite", type=Path, nargs="+", help="race LiteRT on these int8 files")
    parser.add_argument("--peers-on-all-cores", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.peers_on_all_cores:
        use_one_core()
    from bench import races

    known = list(dict.fromkeys(race.model for race in races.RACES))
    if set(arguments.models) - set(known) or arguments.rounds < 1:
        parser.error(f"give at least one round, and models among {', '.join(known)}")
    if arguments.peers_on_all_cores:
        peers = [("JAX", 64), ("PyTorch", 64)]
        times = races.microseconds(arguments.models[0], peers, arguments.rounds)
        print(json.dumps({name: time for (name, _), time in times.items()}))
    elif arguments.tflite:
        from bench import inference

        inference.report(arguments.tflite, arguments.rounds, hardware("ai-edge-litert"))
    elif arguments.costs:
        from bench.costs import report

        report(arguments.rounds, ALL_CORES)
    else:
        race(arguments.models or known, arguments.rounds, arguments.chart)


if __name__ == "__main__":
    main()
