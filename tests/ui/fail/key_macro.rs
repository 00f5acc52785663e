//! Mistakes in `key!`.
use lock_core::key;

fn main() {
    let (uid, skus) = (1, [2]);
    let _ = key!("user:<account>");
    let _ = key!("user:{uid}");
    let _ = key!("user:<uid>", uid);
    let _ = key!(uid);
    let _ = key!("<uid><uid>");
    let _ = key!("sku:<uid>:<skus>");
}
