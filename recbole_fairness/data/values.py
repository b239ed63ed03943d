"""Numbers and times as people write them."""

import re

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from recbole_fairness.data.atomic import to_numbers
from recbole_fairness.data.attributes import NO_VALUE
from recbole_fairness.data.tables import TEXT
from recbole_fairness.errors import UserError, list_names, own_filters

_NUMBER = r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?"
_ZONE_NAME = (
    r":\d\d(?:\.\d+)?\s*(?:[ap]\.?m\.?\s*)?(?![ap]m\b|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)([a-z][a-z/_]+)"
)
_RECENT_IN_SECONDS = 3e8, 4e9  # 1979 to 2096


def _blank_missing(texts: pd.Series) -> pd.Series:
    return texts.mask(texts.str.lower().isin([*NO_VALUE, "na", "nat", "none"]), "")


def number_texts(texts: pd.Series, where: str) -> pd.Series:
    """The same numbers with a decimal point. They stay text, so that no digit is lost."""
    texts = _blank_missing(texts).str.replace("\N{MINUS SIGN}", "-", regex=False)
    with_comma = texts[texts.str.contains(",", regex=False)]
    if len(with_comma) and with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
        raise UserError(
            f"{where}: in '{with_comma.iloc[0]}' the comma could mark decimals or thousands. "
            "Save the numbers without thousands separators, or with a decimal point."
        )
    texts = texts.str.replace(",", ".", regex=False) if len(with_comma) else texts
    to_numbers(texts, where)
    return texts


def time_texts(texts: pd.Series, where: str, time_format: str | None) -> pd.Series:
    """Numbers stay in their own unit, as only their order counts. Dates become Unix seconds."""
    texts = _blank_missing(texts)
    if time_format is None and (texts.str.fullmatch(_NUMBER) | (texts == "")).all():
        texts = number_texts(texts, where)
        _check_one_unit(to_numbers(texts, where), where)
        return texts
    codes, distinct = pd.factorize(texts.mask(texts == ""))
    written = pd.Series(distinct, dtype=object)
    dates = _parse_dates(written if time_format else _with_offsets(written, where), where, time_format)
    nanoseconds = dates.dt.as_unit("ns").astype("int64").to_numpy()
    whole, fraction = np.divmod(np.abs(nanoseconds), 10**9)
    seconds = pd.Series(np.where(nanoseconds < 0, "-", ""), dtype=TEXT) + pd.Series(whole).astype(TEXT)
    if fraction.any():
        seconds += "." + pd.Series(fraction).astype(TEXT).str.pad(9, fillchar="0")
    return pd.Series(seconds.array.take(codes, allow_fill=True), index=texts.index).fillna("")


def _with_offsets(texts: pd.Series, where: str) -> pd.Series:
    """pandas drops the names of zones, and reads GMT+2 as two hours behind."""

    def offset(match: re.Match[str]) -> str:
        return f" {match[1] or '+'}{int(match[2] or 0):02}:{match[3] or '00'}"

    texts = texts.str.replace(
        r"\s*(?:GMT|UTC)(?:\s*([-+])(\d\d??):?(\d\d)?)?(?![\d:])(?: \(.*\))?", offset, regex=True, case=False
    )
    named = texts.str.extract(_ZONE_NAME, flags=re.IGNORECASE)[0].dropna()
    if len(named):
        raise UserError(
            f"{where}: '{texts[named.index[0]]}' names its time zone as {named.iloc[0]}, and such names stand for "
            "several. Write the offset, such as -05:00. If all times are in one zone, you may leave it out."
        )
    return texts


def _check_one_unit(times: np.ndarray, where: str) -> None:
    recent = times[times > _RECENT_IN_SECONDS[0]]
    if (
        len(recent) == (times > 0).sum()
        and (recent < _RECENT_IN_SECONDS[1]).any()
        and (recent > 1000 * _RECENT_IN_SECONDS[0]).any()
    ):
        raise UserError(f"{where} seems to mix seconds ({recent.min():.0f}) with a finer unit ({recent.max():.0f}).")


def _read(texts: pd.Series, spelling: str, day_first: bool = False) -> pd.Series:
    # Read apart, since pandas gives a time without a zone that of the time before it.
    zoned = texts.str.contains(r":\d[\d.]*\s*(?:Z|[-+]\d[\d:]*)$")
    with own_filters(action="ignore"):
        parts = [
            pd.to_datetime(part, format=spelling, dayfirst=day_first, utc=True, errors="coerce").dt.as_unit("ns")
            for part in (texts[zoned], texts[~zoned])
        ]
        return pd.concat(parts).reindex(texts.index)


def _parse_dates(texts: pd.Series, where: str, time_format: str | None) -> pd.Series:
    try:
        dates = _read(texts, time_format or "ISO8601")
    except ValueError as error:
        raise UserError(f"--time_format {time_format}: {error}") from error
    if time_format is None and dates.isna().any():
        dates = dates.fillna(_day_or_month_first(texts[dates.isna()], where))
    if dates.isna().any():
        raise UserError(
            f"{where} has values that are no dates: {list_names(texts[dates.isna()][:5])}. "
            "Correct them, or give --time_format, such as '%d/%m/%Y %H:%M'."
        )
    return dates


def _day_or_month_first(texts: pd.Series, where: str) -> pd.Series:
    """Read all dates day-first, and all month-first. Only one reading may fit, unless both agree."""
    by_day, by_month = (_read_in_order(texts, day_first) for day_first in (True, False))
    if by_day.notna().all() and by_month.notna().all() and (by_day != by_month).any():
        raise UserError(
            f"{where}: '{texts[by_day != by_month].iloc[0]}' could be day-first or month-first. "
            "Say which with --time_format, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'."
        )
    return max(by_day, by_month, key=lambda dates: int(dates.notna().sum()))


def _read_in_order(texts: pd.Series, day_first: bool) -> pd.Series:
    """Those that are spelt as the first one is are read at once, and the others one by one."""
    with own_filters(action="ignore"):
        spelling = guess_datetime_format(texts.iloc[0], dayfirst=day_first)
    dates = _read(texts, spelling or "mixed", day_first)
    dates = dates.fillna(_read(texts[dates.isna()], "mixed", day_first))
    # pandas swaps day and month when the order asked for does not fit.
    leading = pd.to_numeric(texts.str.extract(r"^(\d\d?)[-/.]\d\d?[-/.]")[0])
    return dates.where(leading.isna() | (leading == (dates.dt.day if day_first else dates.dt.month)))
