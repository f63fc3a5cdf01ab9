//! Turns the rows of a small block into columns.

use pulp::Simd;

/// `size` is the rows and the columns of `from`. Each slice comes with the distance from one of its rows to the next.
pub(in crate::cpu) fn transpose<S: Simd>(
    _simd: S,
    [rows, columns]: [usize; 2],
    (from, from_stride): (&[f32], usize),
    (to, to_stride): (&mut [f32], usize),
) {
    const BAND: usize = 4;
    let row = |number: usize| &from[number * from_stride..][..columns];
    let banded_rows = rows - rows % BAND;
    for top in (0..banded_rows).step_by(BAND) {
        let band: [&[f32]; BAND] = std::array::from_fn(|offset| row(top + offset));
        for (column, target) in (0..columns).zip(to[top..].chunks_mut(to_stride)) {
            target[..BAND].copy_from_slice(&band.map(|row| row[column]));
        }
    }
    for number in banded_rows..rows {
        to[number..].iter_mut().step_by(to_stride).zip(row(number)).for_each(|(target, &value)| *target = value);
    }
}
