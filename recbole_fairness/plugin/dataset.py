"""A RecBole data set that reads atomic files faithfully and follows the paper's protocol."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.dataset import Dataset
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_fairness.data.atomic import natural_order, read_atomic, to_numbers
from recbole_fairness.data.interactions import CEILING_SPLIT, ceiling_split
from recbole_fairness.data.values import number_texts
from recbole_fairness.errors import UserError, check_limit, unknown_name
from recbole_fairness.plugin.user_columns import add_user_columns, columns_in_table
from recbole_fairness.tensors import digest

_PART, _FINE_TIME, _RANDOM_ORDER = ":part", ":fine time", ":lot"  # working columns; no atomic field has a colon
_DIGITS_IN_A_FLOAT = 15
FIELD_SETTINGS = ("USER_ID_FIELD", "ITEM_ID_FIELD", "RATING_FIELD", "TIME_FIELD")
AS_IN_A_RUN = "reads_as_a_run"
"""Whether a configuration's data is read and split as a run's is. A checkpoint keeps this."""
HOW_TO_ADD_TIMES = (
    "To add times, import your table again with --time_column, or give the .inter file a column 'timestamp' and keep "
    "it in load_col."
)
_USUAL_FIELDS = ("user_id", "item_id", "rating", "timestamp", "label")


class FairDataset(Dataset):
    """Differs from the stock class in these ways:

    Ids stay text and are numbered in their natural order, so the order of the file's rows changes
    nothing. Ratings are filtered before repeated pairs are dropped. Times keep their precision.
    The split `CS` rounds each user's held-out shares up. Nothing is ever downloaded.
    """

    inter_feat: Any
    user_feat: Any
    item_feat: Any

    def __init__(self, config: Any) -> None:
        self.notes: list[str] = []
        self.warnings: list[str] = []
        super().__init__(config)

    def _download(self) -> None:
        raise UserError(f"The folder {self.dataset_path} does not exist.")

    def _load_inter_feat(self, token: str, dataset_path: str) -> None:
        parts = [f"{token}.{part}" for part in self.benchmark_filename_list or []] or [token]
        tables = [
            self._load_feat(str(Path(dataset_path, f"{part}.inter")), FeatureSource.INTERACTION) for part in parts
        ]
        for table, part in zip(tables, parts, strict=True):
            for setting in ("USER_ID_FIELD", "ITEM_ID_FIELD"):
                if table is None or self.config[setting] not in table:
                    raise UserError(f"{part}.inter has no column '{self.config[setting]}'. See {setting} and load_col.")
        self.inter_feat = pd.concat([table.assign(**{_PART: n}) for n, table in enumerate(tables)], ignore_index=True)
        for kind, field in (("user", self.uid_field), ("item", self.iid_field)):
            may_stay = self.inter_feat[field].value_counts() >= self._least(kind)
            check_limit(f"{kind}s", int(may_stay.sum()), self.dataset_name)

    def _get_load_and_unload_col(self, source: Any) -> Any:
        try:
            return super()._get_load_and_unload_col(source)
        except ValueError as error:
            raise UserError(f"{error} Use load_col alone, or add --load_col=~.") from error

    def _load_feat(self, filepath: str, source: Any) -> Any:
        load, unload = self._get_load_and_unload_col(source)
        if load == set():
            return None
        fields = [name for key in FIELD_SETTINGS if (name := self.config[key])]
        file = Path(filepath), self.config["field_separator"], self.config["encoding"]
        table, types = read_atomic(*file, expected=[*fields, *(load or ())])
        # The defaults ask for ratings and times wherever there are any. Missing ids have a message of their own.
        for name in sorted((load or set()) - types.keys() - {*_USUAL_FIELDS, self.uid_field, self.iid_field}):
            raise UserError(f"load_col, for {filepath}: {unknown_name('column', name, types)}")
        self._warn_of_unused(table, types.keys() - (load or types.keys()))
        for name, kind in types.items():
            if (load is not None and name not in load) or name in (unload or ()):
                del table[name]
                continue
            is_id = name in (self.uid_field, self.iid_field)
            is_number = not is_id and (kind == "float" or name in self._number_fields)
            self.set_field_property(name, FeatureType.FLOAT if is_number else FeatureType.TOKEN, source, 1)
            if name == self.time_field and table[name].str.len().max() > _DIGITS_IN_A_FLOAT:
                # Among times that one float stands for, the order of their texts is their order.
                table[_FINE_TIME] = pd.factorize(table[name], sort=True)[0]
            if is_number:
                where = f"Column '{name}' of {filepath}"
                table[name] = to_numbers(number_texts(table[name], where), where)
        return table

    def _warn_of_unused(self, table: pd.DataFrame, unloaded: set[str]) -> None:
        histories = f"{self.iid_field}{self.config['LIST_SUFFIX']}"
        if histories in table and self._is_sequential and not any(histories in text for text in self.warnings):
            self.warnings.append(
                f"The column {histories} is not used. A user's history is made from their rows, in the order of time."
            )
        if self.label_field in unloaded and table[self.label_field].eq("0").any():
            self.warnings.append(
                f"Every row counts as a liking, though the column {self.label_field} has zeros. To drop those rows, "
                f"add --LABEL_FIELD={self.label_field}."
            )

    @property
    def _number_fields(self) -> list[str]:
        return [self.time_field, self.label_field, self.config["RATING_FIELD"], *(self.config["threshold"] or ())]

    @property
    def _is_sequential(self) -> bool:
        return bool(self.config["MODEL_TYPE"] == ModelType.SEQUENTIAL)

    def _least(self, kind: str) -> float:
        limits = self._parse_intervals_str(self.config[f"{kind}_inter_num_interval"])
        return min(limit[1] for limit in limits) if limits and self.benchmark_filename_list is None else 0

    def _data_processing(self) -> None:
        self._keep(self.inter_feat[[self.uid_field, self.iid_field]].ne("").all(axis=1), "no user or no item")
        if self.benchmark_filename_list is None:
            self._filter_by_values()
        self._keep_likings()
        self._sort_rows()
        if self.benchmark_filename_list is None:
            if self.config["rm_dup_inter"] is not None:  # as in RecBole, False drops every copy
                repeated = self.inter_feat.duplicated([self.uid_field, self.iid_field], self.config["rm_dup_inter"])
                self._keep(~repeated, "repeated pairs")
                if repeated.any() and self._is_sequential:
                    self.warnings.append(
                        f"{int(repeated.sum()):,} interactions repeat an earlier one, and were dropped. A sequential "
                        "model can learn from them: keep them with --rm_dup_inter=~."
                    )
            self._filter_by_counts()
        else:
            self.notes.append("The split is ready-made (benchmark_filename), so no filter was applied.")
        if self.inter_feat.empty:
            raise UserError(f"No interaction of {self.dataset_name} is left. {' '.join(self.notes)}")
        users = self.user_feat
        self._number_ids()
        self._normalize()
        if users is not None and self.config["MODEL_TYPE"] != ModelType.CONTEXT:  # whose features are read apart
            add_user_columns(self, columns_in_table(users, self.uid_field, self.field2id_token[self.uid_field][1:]))

    def _keep(self, rows: Any, why: str, remedy: str = "") -> None:
        if dropped := len(rows) - int(rows.sum()):
            self.notes.append(f"Dropped {dropped:,} of {len(rows):,} interactions: {why}.")
            before = self.inter_feat[self.uid_field].nunique()
            self.inter_feat = self.inter_feat[np.asarray(rows, dtype=bool)]
            if 2 * (left := self.inter_feat[self.uid_field].nunique()) < before:
                self.warnings.append(
                    f"A filter dropped {1 - left / before:.0%} of the users, so the figures are for {left:,} of "
                    f"{before:,}: {why}.{remedy and f' To keep them, {remedy}.'}"
                )

    def _keep_likings(self) -> None:
        """A ranking takes every row for a liking. Only RecBole's mode `labeled` reads the labels."""
        try:
            self._set_label_by_threshold()
        except ValueError as error:
            raise UserError(f"threshold: {error}") from error
        if self.label_field in self.inter_feat and "labeled" not in str(self.config["eval_args"]["mode"]):
            why = f"below the threshold {self.config['threshold']}" if self.config["threshold"] else None
            self._keep(self.inter_feat[self.label_field] > 0, why or f"{self.label_field} is not above 0")

    def _filter_by_values(self) -> None:
        intervals = self.config["val_interval"] or {}
        for field in intervals.keys() - self.field2type.keys():
            raise UserError(f"val_interval: {unknown_name('loaded column', field, self.field2type)}")
        for table, key in (
            (self.inter_feat, None),
            (self.user_feat, self.uid_field),
            (self.item_feat, self.iid_field),
        ):
            for field in (field for field in intervals if table is not None and field in table):
                if (self.field2type[field] == FeatureType.FLOAT) != isinstance(intervals[field], str):
                    raise UserError(f"val_interval.{field} takes '[1,5)' for numbers, and a list for tokens.")
                source = table if key else self.inter_feat
                if isinstance(intervals[field], str):
                    inside = self._within_intervals(
                        source[field].to_numpy(), self._parse_intervals_str(intervals[field])
                    )
                else:
                    inside = source[field].isin([str(value) for value in intervals[field]])
                self._keep(
                    self.inter_feat[key].isin(source[key][inside]) if key else inside,
                    f"{field} outside {intervals[field]}",
                    f"widen --val_interval.{field}",
                )
            if key and table is not None and self.config["filter_inter_by_user_or_item"]:
                self._keep(
                    self.inter_feat[key].isin(table[key]),
                    f"{key} not in its table",
                    "set --filter_inter_by_user_or_item=false",
                )

    def _sort_rows(self) -> None:
        """By user, time and a lot that each pair draws; ids become their ranks in natural order."""
        columns, self._ids = {}, {}
        for field in (self.uid_field, self.iid_field):
            codes, ids = pd.factorize(self.inter_feat[field])
            order = natural_order(ids := ids.to_numpy(dtype=object))
            columns[field], self._ids[field] = order.argsort()[codes], ids[order]
        rows = self.inter_feat.assign(**columns)
        if self.time_field in rows and rows[self.time_field].isna().all():
            del rows[self.time_field]
        if self.time_field in rows and (missing := int(rows[self.time_field].isna().sum())):
            self.warnings.append(f"{missing:,} interactions have no time, and count as their user's earliest.")
            rows[self.time_field] = rows[self.time_field].fillna(np.nan_to_num(rows[self.time_field].min()) - 1)
        if self.config["shuffle_ties"] and self.time_field in rows:
            rows[_RANDOM_ORDER] = pd.util.hash_pandas_object(
                self.inter_feat[[self.uid_field, self.iid_field]], index=False
            )
        order_by = _PART, self.uid_field, self.time_field, _FINE_TIME, _RANDOM_ORDER, self.iid_field
        self.inter_feat = rows.iloc[np.lexsort([rows[key].to_numpy() for key in reversed(order_by) if key in rows])]

    def _filter_by_counts(self) -> None:
        settings = {self.uid_field: "user_inter_num_interval", self.iid_field: "item_inter_num_interval"}
        limits = {field: self._parse_intervals_str(self.config[name]) for field, name in settings.items()}
        alive, before = np.ones(len(self.inter_feat), dtype=bool), -1
        while before != (before := alive.sum()):
            allowed = alive.copy()
            for field, limit in limits.items():
                if limit:
                    codes = self.inter_feat[field].to_numpy()
                    allowed &= self._within_intervals(np.bincount(codes, weights=alive), limit)[codes]
            alive = allowed
        self._keep(
            alive,
            " or ".join(f"{name} {self.config[name]}" for name in settings.values()),
            "widen these, as in --user_inter_num_interval='[2,inf)'",
        )

    def _number_ids(self) -> None:
        rows = self.inter_feat.reset_index(drop=True)
        for field in (self.uid_field, self.iid_field):
            kept, codes = np.unique(rows[field], return_inverse=True)
            rows[field] = codes + 1
            self.set_ids(field, list(self._ids[field][kept]))
        identity = [field for field in (_PART, self.uid_field, self.iid_field, self.time_field) if field in rows]
        ids = [self.field2id_token[field].tolist() for field in (self.uid_field, self.iid_field)]
        self.fingerprint = digest(ids, *(torch.tensor(rows[field].to_numpy()) for field in identity))
        self.file_size_list = np.bincount(rows[_PART], minlength=len(self.benchmark_filename_list or [])).tolist()
        # Of the interactions, models read ids and numbers only.
        for field in list(self.field2type):
            if field not in rows or (field not in self._ids and self.field2type[field] != FeatureType.FLOAT):
                del self.field2type[field], self.field2source[field], self.field2seqlen[field]
        self.inter_feat, self.user_feat, self.item_feat = rows[list(self.field2type)].copy(), None, None
        self.feat_name_list = ["inter_feat"]

    def set_ids(self, field: str, ids: Iterable[str]) -> None:
        self.field2id_token[field] = np.array(["[PAD]", *ids], dtype=object)
        self.field2token_id[field] = {token: index for index, token in enumerate(self.field2id_token[field])}

    def build(self) -> list[Dataset]:
        arguments = self.config["eval_args"]
        if self.benchmark_filename_list is not None:
            return super().build()
        if self.time_field not in self.inter_feat:
            if self.config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
                raise UserError(
                    f"{self.config['model']} reads histories in order, and no times were read. {HOW_TO_ADD_TIMES}"
                )
            arguments["order"] = "RO"
            self.warnings.append(
                f"No times were read, so the split is random, with seed {self.config['seed']}. Its figures are usually "
                f"higher than those of a split by time. {HOW_TO_ADD_TIMES}"
            )
        if CEILING_SPLIT not in arguments["split"]:
            try:
                return super().build()
            except (NotImplementedError, ValueError) as error:
                raise UserError(f"eval_args: {error}") from error
        users = self.inter_feat[self.uid_field].to_numpy()
        order = np.arange(len(users))
        if arguments["order"] == "RO":
            order = np.lexsort([np.random.default_rng(self.config["seed"]).random(len(users)), users])
        part = ceiling_split(users, arguments["split"][CEILING_SPLIT])
        self._change_feat_format()
        self._drop_unused_col()
        return [self.copy(self.inter_feat[torch.from_numpy(order[part == index])]) for index in range(3)]
