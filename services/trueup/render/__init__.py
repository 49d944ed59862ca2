"""Merges each pool's configs into one rendered config. Next stage: builder, or rollout."""
