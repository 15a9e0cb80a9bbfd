"""Whether evaluating a frozen copy in another thread, while training goes on, would save time.

    python benchmarks/overlap.py [--threads N] [--device cuda]

A round is what lies between two evaluations of the main job. Run it on an idle machine.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

from outcome import launch
from timing import as_in_a_run, our_updates, rate, start

from cl_orl.evaluation.evaluator import Evaluator
from cl_orl.settings import EvalSchedule
from cl_orl.tasks.plan import make_plan
from cl_orl.tasks.sequence import prepare
from cl_orl.training.devices import choose_device, default_threads


def main(device: str = "cpu", threads: int = default_threads(), rounds: int = 5) -> None:
    sequence, usual = prepare(make_plan("cheetah_dir_medium")), EvalSchedule()
    with as_in_a_run(threads), ThreadPoolExecutor(1) as background:
        agent = start("td3_plus_bc", "none", sequence, choose_device(device))
        train = our_updates(agent, updates=agent.tasks.budget.steps // usual.eval_points)
        evaluator = Evaluator(
            [task.env for task in sequence],
            agent.learner.layout,
            agent.tasks.scaling.scalers(1),
            0,
            threads,
        )
        frozen = agent.policies(agent.learner.copy())

        def evaluate() -> int:
            evaluator.means(frozen, usual.curve_episodes)
            return 1

        def overlapped() -> int:
            pending = background.submit(evaluate)
            train()
            return pending.result()

        works = (lambda: train() and evaluate(), overlapped, evaluate)
        seconds = [[1 / rate(work) for work in works] for _ in range(rounds)]
    ratios = [both / in_turn for in_turn, both, _ in seconds]
    share = statistics.median(alone / in_turn for in_turn, _, alone in seconds)
    print(
        f"Evaluation is {share:.1%} of a round. Overlapped, a round takes "
        f"{statistics.median(ratios):.2f}x as long ({min(ratios):.2f}-{max(ratios):.2f})."
    )


if __name__ == "__main__":
    launch(main)
