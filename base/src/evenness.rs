/// The Gini coefficient of some counts: 0 if all are equal, and near 1 if a few have everything.
pub fn gini(mut counts: Vec<u32>) -> f64 {
    counts.sort_unstable();
    let (len, total) = (counts.len() as f64, counts.iter().map(|&count| f64::from(count)).sum::<f64>());
    let ranked = (1..).zip(counts).map(|(rank, count)| (2.0 * f64::from(rank) - len - 1.0) * f64::from(count));
    if total > 0.0 { ranked.sum::<f64>() / (len * total) } else { 0.0 }
}
