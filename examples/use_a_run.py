"""Run an experiment on the built-in ML-100K, then load it, recommend and explain."""

from recbole_fairness import load_run, run_experiment

path = run_experiment(model="ProtoMF", dataset="ml-100k", debias="leace", audit_attribute=[]).path

run = load_run(path)
for name, variant in run.results["variants"].items():
    print(name, variant["ranking"]["ndcg@10"], variant["attributes"]["gender"]["vector_leakage"]["bacc"])

print(run.recommend("196", k=3))
print(run.recommend("196", k=3, hide="none"))
print(run.recommend_for_history(["50", "172", "181"], k=3))
print("Entered the list:", [entry["title"] for entry in run.explain("196")["entered"]])
