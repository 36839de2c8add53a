"""One step of each kind of recipe: imitation, and reinforcement learning."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean, pstdev

from torch import Tensor

from convsearch_agents.lm import checkpoints, models, peft_adapters, sources
from convsearch_agents.lm.config import ModelConfig, RLConfig, SFTConfig
from convsearch_agents.lm.local import GeneratingAgent
from convsearch_agents.lm.rollouts import roll_out
from convsearch_agents.lm.sampling import Sampler
from convsearch_agents.lm.teaching import Teacher
from convsearch_agents.lm.update import PolicyUpdater, Updater
from convsearch_agents.training.figures import episode_figures
from convsearch_agents.training.runs import Checkpoint, Row, RunFolder
from convsearch_agents.training.tasks import Tasks
from convsearch_env import Agent, Driver, TurnResult

_VALUE_HEAD = "value_head."


class _ModelLearner[Config: ModelConfig]:
    _updater: Updater

    def __init__(self, config: Config, tasks: Tasks, revisions: sources.Revisions) -> None:
        self._config, self._tasks, self._ranks = config, tasks, tasks.ranks
        self._network = models.trainable_network(
            config.model, config.dtype, config.lora_rank, config.seed, revisions
        )
        self._framing = models.framing_for(config.model, self._network.model, config, revisions)
        self._frozen_tensors: dict[str, Tensor] = {}
        adapter_directory = sources.resolve_source(config.model, revisions).adapter_directory
        if config.lora_rank and adapter_directory:
            self._frozen_tensors = peft_adapters.read_frozen_tensors(
                self._network.model, adapter_directory
            )
        # A turn that cannot fit must stop the run now, and not hours into it.
        for driver in tasks.drivers:
            longest = max(driver.data.turns.values(), key=lambda turn: len(turn.question))
            self._framing.opening(driver.start(longest.id).state)

    @contextmanager
    def agent(self) -> Iterator[Agent]:
        with self._updater.replicas.whole():
            yield GeneratingAgent(Sampler(self._network, temperature=0), self._framing)

    def weights(self) -> dict[str, Tensor]:
        return checkpoints.trained_weights(self._network.model)

    def restore(self, tensors: dict[str, Tensor]) -> None:
        checkpoints.restore_weights(self._network.model, tensors)

    def save_best(self, run: RunFolder, checkpoint: Checkpoint) -> None:
        assembled = checkpoint.tensors if self._ranks.sharded else None
        checkpoints.publish(
            self._network.model, self._framing.tokenizer, run.path, assembled, self._frozen_tensors
        )

    def _turns(self, step: int) -> list[tuple[Driver, str]]:
        return self._tasks.batch(self._config.seed, step - 1, self._config.turns_per_step)

    def _sample(self, step: int, ids: Sequence[int], result: TurnResult) -> Row:
        if (step - 1) % self._config.sample_every:
            return {}
        text = self._framing.tokenizer.decode(ids)
        return {"sample": f"Turn {result.turn.id}, return {result.total:.3f}\n{text}"}


class Imitator(_ModelLearner[SFTConfig]):
    def __init__(
        self, config: SFTConfig, tasks: Tasks, revisions: sources.Revisions = sources.UNPINNED
    ) -> None:
        self._teacher = Teacher(tasks.drivers, config)
        super().__init__(config, tasks, revisions)
        self._updater = Updater(self._network, config, self._ranks)
        self.optimiser = self._updater.optimiser

    def learn(self, step: int) -> Row:
        started = time.perf_counter()
        played = self._teacher.play(self._turns(step))
        own = [self._framing.transcript(result.state) for result in played]
        sequences = [(ids, mask) for ids, mask, _ in own]
        results, transcripts = self._ranks.joined(played), self._ranks.joined(own)
        return {
            **episode_figures(results),
            "cut_rate": fmean(not fits for *_, fits in transcripts),
            "action_tokens": fmean(sum(mask) for _, mask, _ in transcripts),
            **self._updater.imitate(sequences, step),
            "update_seconds": time.perf_counter() - started,
            **self._sample(step, sequences[0][0], results[0]),
        }


class Reinforcer(_ModelLearner[RLConfig]):
    _updater: PolicyUpdater

    def __init__(
        self, config: RLConfig, tasks: Tasks, revisions: sources.Revisions = sources.UNPINNED
    ) -> None:
        super().__init__(config, tasks, revisions)
        self._updater = PolicyUpdater(self._network, config, self._ranks)
        self.optimiser = self._updater.optimiser

    def learn(self, step: int) -> Row:
        config, started = self._config, time.perf_counter()
        seed = [config.seed, 1, step, self._ranks.index]
        with self._updater.replicas.whole():
            # Unnamed, so that the sampler's keys and values are freed before the update.
            own = roll_out(
                Sampler(self._network, config.temperature, seed),
                self._framing,
                self._turns(step),
                config.group_size,
            )
        rollouts = self._ranks.joined(own)
        sampled = time.perf_counter()
        tokens = sum(sum(rollout.mask) for rollout in rollouts)
        return {
            **episode_figures([rollout.result for rollout in rollouts]),
            "return_std": pstdev(rollout.result.total for rollout in rollouts),
            "forfeit_rate": fmean(rollout.forfeited for rollout in rollouts),
            "action_tokens": tokens / len(rollouts),
            "entropy": -sum(sum(rollout.log_probs) for rollout in rollouts) / tokens,
            **self._updater.reinforce(own, step),
            "rollout_seconds": sampled - started,
            "update_seconds": time.perf_counter() - sampled,
            **self._sample(step, rollouts[0].ids, rollouts[0].result),
        }

    def weights(self) -> dict[str, Tensor]:
        head = self._updater.value_head
        return super().weights() | (head.state_dict(prefix=_VALUE_HEAD) if head else {})

    def restore(self, tensors: dict[str, Tensor]) -> None:
        super().restore(tensors)
        if head := self._updater.value_head:
            head.load_state_dict({name: tensors[_VALUE_HEAD + name] for name in head.state_dict()})
