# For verl's actor_rollout_ref.rollout.agent.agent_loop_config_path.
- name: convsearch
  _target_: convsearch_agents.adapters.verl.ConvSearchAgentLoop
  action_tokens: 512
  passage_characters: null
