"""The fixed programs that a template and its workers run before any job: see warmup.py.

bench/common.py has a job of kinds that are left out here on purpose, to show the worst case.
"""

PLAIN = b'''
import sys

class Point:
    def __init__(self, x):
        self.x = x

def scale(points, by=2.5):
    return {f"p{p.x}": p.x * by for p in points if p.x % 2}

rows = sorted(scale([Point(n) for n in range(6)]).items())
for name, value in rows:
    print(name.upper(), value, len(rows), sum((1, 2)))
try:
    print(", ".join(map(str, rows)), [rows[0]], {3}, "%d" % 4)
finally:
    del rows
'''

_NUMPY = b'''
import numpy
grid = numpy.arange(12.0).reshape(3, 4)
print(grid @ grid.T, numpy.sort(grid[grid > 2]).mean(), numpy.array([3, 1]).sum())
'''

_TRIPS = b'''
import pandas
trips = pandas.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "km": [4, 7, 2], "fare": [9.5, 3, 6]})
'''
_GROUPING = _TRIPS + b'''
print(trips.groupby("city")["km"].sum(), trips[trips.km > 2].fare.mean())
'''
_JOINING = _TRIPS + b'''
rates = pandas.DataFrame({"city": ["Lima", "Oslo"], "tax": [18, 25]})
print(trips.merge(rates, on="city").sort_values("km"))
'''
_READING = b'''
import io, pandas
trips = pandas.read_csv(io.StringIO("city,km,fare\\nOslo,4,9.5\\nLima,7,3.0\\nOslo,2,6.5\\n"))
print(trips.describe().loc["max"].to_dict())
'''

# Each has the module that must be preloaded. These are the commonest kinds of work.
COMMON = (("pandas", _GROUPING), ("pandas", _JOINING), ("pandas", _READING), ("numpy", _NUMPY))

# What these share is what a pandas job of any other kind is likeliest to need too.
VARIED = [_TRIPS + source for source in (b'''
trips["when"] = pandas.to_datetime(["2021-03-01", "2021-03-09", "2021-04-02"])
print(trips.when.dt.year, trips.set_index("when").km.resample("W").sum().cumsum().shift().diff())
''', b'''
days = pandas.Series(pandas.date_range("2021-03-01", periods=3)) + pandas.Timedelta(days=1)
print(trips.assign(day=days.dt.day, mean=trips.km.rolling(2).mean()).to_csv(index=False))
''', b'''
print(trips.groupby(["city", "km"]).agg({"fare": ["min", "mean"]}).unstack().reset_index())
''', b'''
print(pandas.crosstab(trips.city, trips.km), trips.melt("city"))
''', b'''
both = pandas.concat([trips, trips]).dropna().drop_duplicates().rename(columns=str.title)
print(both.apply(lambda row: row.Km * 2, axis=1).astype(float).fillna(0), both.head().iloc[0])
''', b'''
print(trips.city.str.lower().value_counts(), trips.city.isin(["Oslo"]), trips.city.nunique())
print(trips[["km", "fare"]].corr().round(1), trips.to_json())
''', b'''
trips.loc[(trips.km > 2) & trips.fare.notna(), "fare"] *= 2
trips["share"] = trips.fare / trips.groupby("city").fare.transform("sum")
print(trips.drop(columns="km").sort_index().to_dict("records"), trips.dtypes, trips.T.shape)
''', b'''
rows = pandas.DataFrame([{"city": "Oslo", "zone": 1}, {"city": "Rome", "zone": None}])
rows = rows.set_index("city").join(trips.set_index("city")).replace(4, 5).copy()
print(rows.isna().sum().tolist(), rows.km.map(str).astype("category"), rows.fare.idxmax())
''')]

# Too slow to repeat in each worker, but it loads fonts and lazy modules for them all.
PYPLOT = b'''
import io, matplotlib.pyplot as pyplot
figure, axes = pyplot.subplots(figsize=(2, 2))
axes.plot([1, 3, 2], label="a")
axes.legend()
figure.savefig(io.BytesIO(), format="png")
pyplot.close(figure)
import matplotlib.font_manager as fonts
fonts._get_font.cache_clear()  # or each worker would close these files itself
'''
