"""From a graph to a plan: schedules, costs, budgets, the arena and the memory account."""
