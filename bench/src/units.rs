//! Units, and how a figure is written in them.

use crate::statistics::Series;

/// The unit of a ratio.
pub const TIMES: &str = "×";
pub const BYTES_PER_KIB: f64 = 1024.0;
pub const BYTES_PER_MB: f64 = 1e6;

/// Such as `4.44 ms (4.10 to 7.70)`: the median of the runs and, if there are several, their spread.
pub fn median_with_spread(series: &Series, unit: &str) -> String {
    let median = quantity(series.median(), unit);
    let Some(spread) = series.spread() else {
        return median;
    };
    let lowest = rounded(spread.lowest);
    let highest = rounded(spread.highest);
    format!("{median} ({lowest} to {highest})")
}

pub fn quantity(value: f64, unit: &str) -> String {
    with_unit(&rounded(value), unit)
}

pub fn with_unit(number: &str, unit: &str) -> String {
    if unit == TIMES {
        format!("{number}{unit}")
    } else {
        format!("{number} {unit}")
    }
}

/// Rounds to three significant digits. A larger number is written whole.
fn rounded(value: f64) -> String {
    if value < 10.0 {
        format!("{value:.2}")
    } else if value < 100.0 {
        format!("{value:.1}")
    } else {
        format!("{value:.0}")
    }
}
