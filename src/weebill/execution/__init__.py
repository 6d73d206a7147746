"""The ways to run a model, behind the one `Executor` protocol. `choice.executor_for` picks one."""
