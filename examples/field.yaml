# The methods that have no target to fit to, each tuned in ten trials on a seed that is not reported.
# A peer runs on the kind of model that its paper used, and with its authors' objective.
settings:
  dataset: ml-1m
  as_published: true
  audit_attribute: []
  probe_epochs: 0
grid:
  model: [ProtoMF]
  debias: [adv, mmd, leace, exposure, pco]
  seed: [21, 22, 23]
also:
  - {model: [LightGCN], debias: [d2d, u2u, lego]}
  - {model: [AdvMultVAE, PFCN, FairGo, FOCF, NFCF], debias: [none]}

cases:
  - match: {model: ProtoMF}
    settings: {probe_epochs: 25}
  - match: {model: LightGCN}
    settings: {train_batch_size: 65536, learning_rate: 0.04, epochs: 36, eval_step: 4, stopping_step: 1}
  # Where the authors' schedule would take hours on a CPU, the same objective gets fewer and larger steps.
  - match: {debias: [d2d, u2u]}
    settings: {config_files: paper/unlearning.yaml, d2d_steps: 100, d2d_learning_rate: 0.005}
  - match: {model: AdvMultVAE}
    settings: {config_files: paper/AdvMultVAE.yaml, epochs: 40, learning_rate: 0.005}
  - match: {model: NFCF}
    settings: {penalise_negatives: false, epochs: 9, pretrain_share: 0.7}
  - match: {model: FOCF}
    settings: {epochs: 10}
  - match: {model: [PFCN, FairGo]}
    settings: {epochs: 20}

tune:
  trials: 10
  seed: 11
  max_loss: 0.08
  leakage: vectors
  search:
    - match: {debias: [adv, mmd]}  # their paper's aim
      leakage: probe
      space: {}
    - match: {debias: adv}
      space:
        adv_lambda: {low: 10, high: 100, log: true}
        adv_learning_rate: {low: 0.0002, high: 0.002, log: true}
        adv_head_learning_rate: {low: 0.002, high: 0.02, log: true}
    - match: {debias: mmd}
      space: {mmd_lambda: {low: 5, high: 100, log: true}, mmd_learning_rate: {low: 0.0003, high: 0.003, log: true}}
    - match: {debias: leace}
      space: {}
    - match: {debias: [exposure, pco]}
      leakage: lists
      space: {exposure_shrinkage: {low: 10, high: 600, log: true}, exposure_item_shrinkage: {low: 100, high: 6000, log: true}}
    - match: {debias: pco}
      space: {pco_learning_rate: {low: 0.001, high: 0.02, log: true}}
    - match: {debias: d2d}
      space: {d2d_weight: {low: 1.0e-9, high: 1.0e-6, log: true}, d2d_learning_rate: {low: 0.001, high: 0.01, log: true}}
    - match: {debias: u2u}
      space: {u2u_weight: {low: 1, high: 100000, log: true}, u2u_learning_rate: {low: 1.0e-5, high: 1.0e-3, log: true}}
    - match: {debias: lego}
      space: {lego_radius: {low: 0.1, high: 0.5}, lego_learning_rate: {low: 0.0003, high: 0.005, log: true}}
    - match: {model: AdvMultVAE}
      space: {fair_weight: {low: 10, high: 1000, log: true}, anneal_cap: {low: 0.1, high: 2, log: true}}
    - match: {model: PFCN}
      space: {fair_weight: {low: 0.02, high: 20, log: true}, learning_rate: {low: 0.003, high: 0.015, log: true}}
    - match: {model: FairGo}
      space: {fair_weight: {low: 0.05, high: 5, log: true}, learning_rate: {low: 0.003, high: 0.015, log: true}}
    - match: {model: FOCF}
      space: {fair_weight: {low: 0.1, high: 30, log: true}, fair_objective: [value, absolute, under, over, non_parity]}
    - match: {model: NFCF}
      space: {fair_weight: {low: 0.01, high: 3, log: true}, learning_rate: {low: 0.002, high: 0.01, log: true}}

dials:
  - match: {model: [AdvMultVAE, PFCN, FairGo, FOCF]}
    at: [{fair_weight: 0}]
  - match: {model: NFCF}
    at: [{fair_weight: 0, project_users: false}]

table:
  caption: >-
    Hiding gender on MovieLens-1M. Leaks are balanced accuracies, for which chance is .5, as means and standard deviations
    over three seeds. * is at chance, and ↑ is worse than the base. † marks each model's best, in bold, and what cannot be told from it.
  columns:
    NDCG@10: NDCG@10
    change: Change
    vectors: Vectors
    vectors, new users: Vectors, other users
    vectors, 20 items: Vectors, 20 known items
    lists: Top 10
    lists, 20 items: Top 10, 20 known items
    top 50: Top 50
  rows:
    - {match: {model: [ProtoMF, LightGCN], debias: none}, name: No protection}
    - {match: {model: [AdvMultVAE, PFCN, FairGo, FOCF, NFCF]}, name: Fair training}
    - {match: {dial: [fair_weight=0, "fair_weight=0, project_users=false"]}, name: Fairness term off}
figure: [vectors, lists, "vectors, 20 items"]
