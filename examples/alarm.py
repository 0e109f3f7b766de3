"""A small model of a burglar alarm, and each kind of question that it answers."""

import mrf

NO_YES = ["no", "yes"]
model = mrf.FactorGraph(dict.fromkeys(["burglary", "earthquake", "alarm", "call", "news"], NO_YES))
model.add_factor(("burglary",), [0.99, 0.01])
model.add_factor(("earthquake",), [0.98, 0.02])
model.add_factor(
    ("burglary", "earthquake", "alarm"),
    [[[0.999, 0.001], [0.7, 0.3]], [[0.1, 0.9], [0.05, 0.95]]],
)
model.add_factor(("alarm", "call"), [[0.98, 0.02], [0.2, 0.8]])
model.add_factor(("earthquake", "news"), [[1.0, 0.0], [0.3, 0.7]])

for evidence in [{}, {"call": "yes"}, {"call": "yes", "news": "yes"}]:
    burglary = mrf.infer(model, evidence).marginal("burglary")[1]
    print(f"P(burglary | {evidence}) = {burglary:.3f}")

print("\nThe three best explanations of a call:")
log_z = mrf.log_partition(model, {"call": "yes"})
for solution in mrf.top_k(model, 3, {"call": "yes"}):
    events = [name for name, state in solution.assignment.items() if state == "yes"]
    print(f"  log P = {solution.log_score - log_z:.2f}  {', '.join(events)}")

draws = mrf.sample(model, 10_000, {"call": "yes"}, seed=0)
print(f"\nThe alarm rang in {draws[:, model.variables.index('alarm')].mean():.1%} of the samples.")
