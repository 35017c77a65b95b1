"""Run benchmark sections and rewrite their tables in docs/speed.md."""

import argparse
import importlib
import pkgutil

import benchmarks
from benchmarks import harness, report

SUPPORT = {"__main__", "cbpe", "data", "gpu", "harness", "memory", "peers", "report"}


def main() -> None:
    known = sorted({module.name for module in pkgutil.iter_modules(benchmarks.__path__)} - SUPPORT)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(known)}")
    parser.add_argument("-k", metavar="TEXT", help="run the workloads whose name holds TEXT; only print")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(known):
        parser.error(f"no section {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    for name in arguments.sections or known:
        section = importlib.import_module(f"benchmarks.{name}")
        # With one core taken, torch's threads wait on each other and run up to a hundred times slower.
        if not (idle := harness.machine_is_idle()):
            print(f"{name}: another process is busy, so these ratios may flatter, and will not be written")
        results = []
        for workload in section.workloads():
            if (arguments.k or "").lower() in workload.name.lower():
                results.append(workload.run())
                print(report.row(results[-1]), flush=True)
        if not results:
            continue
        body = getattr(section, "table", report.table)(results)
        if hasattr(section, "table"):
            print(f"\n{body}")
        print(f"{name}: {sum(result.missed for result in results)} of {len(results)} missed\n")
        if arguments.k is None and idle:
            report.publish(name, (section.__doc__ or name).splitlines()[0].rstrip("."), body)


if __name__ == "__main__":
    main()
