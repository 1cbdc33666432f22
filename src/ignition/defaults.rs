//! The predicate by which default values are omitted from a serialized config.

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
