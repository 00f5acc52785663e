use proptest::prelude::*;

use super::rig::{at, ms};
use crate::machine::timing::{renewal, repeat_pause};
use crate::store::{Confirmation, Generation, Stamp};

fn confirmation(sent_at: u64, lease: u64) -> Confirmation {
    Confirmation::of_lease(Stamp { at: at(sent_at), generation: Generation(0) }, ms(lease))
}

#[test]
fn only_long_leases_are_renewed_on_a_coarse_grid() {
    let renewed_at = |validity: u64| renewal(Confirmation { deadline: at(5 + validity), ..confirmation(5, 0) });
    assert_eq!([899, 900].map(renewed_at), [at(304), at(300)]);
}

#[test]
fn a_long_lease_is_swept_about_thirty_times() {
    assert_eq!(repeat_pause(30, ms(3_000_000)), ms(100_000));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_renewal_comes_about_a_third_of_the_way_to_the_deadline(sent_at in 0..1_000_000_u64, lease in 100..86_400_000_u64) {
        let confirmation = confirmation(sent_at, lease);
        let renewed_after = renewal(confirmation) - at(sent_at);
        prop_assert!(ms(lease / 4) <= renewed_after && renewed_after <= ms(lease / 3));
        prop_assert!(confirmation.deadline < at(sent_at + lease));
    }
}
