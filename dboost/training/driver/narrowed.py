"""A view of prepared data for a fit whose `features` or `exclude` leave out some of its columns."""

from collections.abc import Sequence
from dataclasses import replace

from dboost.errors import DataError, ParameterError
from dboost.model.ensemble import Target
from dboost.params import ColumnParams
from dboost.training.dataset.schema import Schema, assign_roles, feature_names
from dboost.training.driver.preparation import PageForm, Preparation
from dboost.training.protocol.narrowing import Narrowing
from dboost.training.protocol.partition import TRAIN
from dboost.training.protocol.runner import Progress
from dboost.training.protocol.source import Source


def narrowed(whole: Preparation, features: Sequence[str], exclude: Sequence[str]) -> Preparation:
    """Return the data with only these of its features, or all if none are named, less those that are excluded."""
    if not (features or exclude):
        return whole
    prepared = whole.roles.inputs
    named = features if features and tuple(features) != whole.columns.features else prepared
    columns = replace(whole.columns, features=tuple(named), exclude=tuple(exclude))
    chosen = feature_names(Schema(whole.source), columns, set(whole.roles.target.columns))
    if missing := chosen - prepared.keys():
        raise ParameterError(f"prepare left out {min(missing)!r}. Prepare the data again with that feature.")
    return whole if chosen == prepared.keys() else NarrowedPreparation(whole, columns)


class NarrowedPreparation(Preparation):
    """Shares the pages of `whole`, but has the features and bins that preparing only these columns would give."""

    def __init__(self, whole: Preparation, columns: ColumnParams) -> None:
        vars(self).update(vars(whole))
        self._whole, self.columns, self._wide_datasets = whole, columns, {TRAIN}
        self.roles = assign_roles(whole.source, columns, whole.roles.target.more_labels)
        inputs = self.roles.inputs
        dropped = frozenset(whole.roles.inputs.keys() - inputs.keys())
        unread = dropped.difference(self.roles.target.columns)
        self.checksums = {name: x for name, x in whole.checksums.items() if name not in unread}
        self.cardinalities = {name: x for name, x in whole.cardinalities.items() if name in inputs}
        self.sketch = replace(
            whole.sketch, categorical={name: whole.sketch.categorical[name] for name in inputs}
        )
        features = whole.findings.features
        positions = tuple(i for i, x in enumerate(features) if dropped.isdisjoint(x.encoding.columns))
        self._lay_out([features[position] for position in positions])
        self._narrowing = Narrowing(whole.layout, positions, dropped)

    def page_training_data(self, form: PageForm, target: Target, progress: Progress) -> None:
        self._whole.page_training_data(form, target, progress)

    def page_validation(
        self, name: str, source: Source, form: PageForm, target: Target, progress: Progress
    ) -> None:
        """Bin all the prepared features if the source has them, so that the pages serve any choice among them."""
        try:
            Schema(source).require_features(self._whole.roles)
        except DataError:
            clocks = tuple(clock for clock in form.clocks if clock[0] in self.roles.inputs)
            super().page_validation(name, source, form._replace(clocks=clocks), target, progress)
        else:
            self._whole.page_validation(name, source, form, target, progress)
            self._wide_datasets.add(name)

    def narrowings(self) -> dict[str, Narrowing]:
        return dict.fromkeys(self._wide_datasets, self._narrowing)
