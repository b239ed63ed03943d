"""recbole-fair --model=... : the main job."""

from collections.abc import Sequence

from recbole_fairness import __version__
from recbole_fairness.cli.parsing import boolean, split_flags
from recbole_fairness.errors import UserError

HELP = """\
Train or reuse a recommender, debias it, and audit what it reveals about its users.

usage: recbole-fair --model=ProtoMF --dataset=ml-1m --debias=blind,blind_lists [--SETTING=VALUE ...]

  --model         ProtoMF, or a general, sequential or context-aware recommender of RecBole
  --dataset       ml-100k (built in), ml-1m (downloaded), or one that you imported
  --debias        none, blind (vectors), blind_lists (lists), or a chain: blind,blind_lists
                  the papers' adv and mmd (vectors), exposure and pco (lists);
                  also leace, d2d, u2u, lego and noise;
                  mask keeps the attribute from a model that reads it, such as FM;
                  item_exposure gives groups of items their share (see --item_attribute)
  --as_published  true runs adv, mmd, exposure, pco and leace as in their papers, which can leak
  --max_above_chance, --max_loss  the target of blind, adv and mmd (0.035), and a budget of NDCG
  --attribute     what to hide; gender,age fits a debiaser for each and one for both
  --base          a run folder or a RecBole .pth checkpoint whose model to reuse
  --data_path     the folder that holds <dataset>/<dataset>.inter
  --output_dir    the run folder (default: a new one under runs/); --overwrite replaces an old one
  --config_files  YAML files of settings, such as paper/scaling.yaml
  --resume RUN    finish an interrupted run
  --seed, --epochs, --eval_args.order, ...  any setting of RecBole or of docs/settings.md
  --verbose       print all figures and warnings, and not only the answer
  --version

other commands, each with its own --help:
  import      convert ml-1m, lfm2b-db or your own tables
  recommend   lists from a finished run, with a switch for each user
  explain     why a user gets their list, and what the debiaser changed
  export      a run's vectors, its debiasers as a fix, its model as a checkpoint, or a fix as ONNX
  audit       what another system's vectors or lists reveal; or a run's, if only some users opt in
  fit         a fix for another system's vectors or candidates, with its audit
  apply       that fix, on tomorrow's file
  release     a retrained model's vectors and lists, night after night, so that they do not add up to a leak
  compare     a grid of models, debiasers and seeds
  models      each model, and what it supports
"""


def main(arguments: Sequence[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(HELP, end="")
        return
    if "--version" in arguments:
        print(f"recbole-fairness {__version__}")
        return
    flags = split_flags(arguments)
    output_dir, resume = (flags.pop(key, None) for key in ("output_dir", "resume"))
    overwrite, verbose = (_switch(flags, name) for name in ("overwrite", "verbose"))

    from recbole_fairness.api.experiment import run_experiment
    from recbole_fairness.audit.results import Results
    from recbole_fairness.report.terminal import print_results
    from recbole_fairness.run.layers import flag_settings

    run = run_experiment(output_dir=output_dir, overwrite=overwrite, resume=resume, **flag_settings(flags))
    print_results(Results(**run.results), run.path, verbose=verbose)


def _switch(flags: dict[str, str], name: str) -> bool:
    try:
        return boolean(flags.pop(name, "false"))
    except ValueError:
        raise UserError(f"--{name} is true or false.") from None
