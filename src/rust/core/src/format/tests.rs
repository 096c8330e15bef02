use ndarray::Array2;
use proptest::prelude::*;

use super::*;
use crate::testing::seeded_config;

proptest! {
    #![proptest_config(seeded_config!(64))]

    #[test]
    fn truncated_or_edited_bytes_are_rejected(index: prop::sample::Index, flipped_bits in 1..=255u8) {
        let values = Array2::from_elem((7, 3), 1.5f32);
        let decode = decode_and_migrate::<Array2<f32>, Array2<f32>, Array2<f32>>;
        let mut bytes = codec::encode(VERSION, &values);
        prop_assert_eq!(decode(&bytes), Ok(values));
        let index = index.index(bytes.len());
        prop_assert!(decode(&bytes[..index]).is_err());
        bytes[index] ^= flipped_bits;
        prop_assert!(decode(&bytes).is_err());
    }
}

#[test]
fn a_newer_format_is_rejected_with_its_version() {
    let error = decode_embedding(&codec::encode(VERSION + 1, &0)).err().unwrap();
    assert!(error.to_string().contains(&format!("format {}", VERSION + 1)));
}
