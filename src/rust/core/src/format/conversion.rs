//! Field-by-field conversion between the current format's structs and the working structs.

use ndarray::{Array, Dimension};

/// The saved form of the working type `W`.
pub trait Stored<W> {
    fn load(self) -> W;
    fn store(working: W) -> Self;
}

/// Types that are saved as they are.
trait Plain {}

impl Plain for bool {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for usize {}
impl Plain for f32 {}
impl Plain for f64 {}
impl Plain for String {}
impl<T, D: Dimension> Plain for Array<T, D> {}

impl<T: Plain> Stored<T> for T {
    fn load(self) -> T {
        self
    }

    fn store(working: T) -> Self {
        working
    }
}

impl<W, S: Stored<W>> Stored<Vec<W>> for Vec<S> {
    fn load(self) -> Vec<W> {
        self.into_iter().map(S::load).collect()
    }

    fn store(working: Vec<W>) -> Self {
        working.into_iter().map(S::store).collect()
    }
}

impl<W, S: Stored<W>> Stored<Option<W>> for Option<S> {
    fn load(self) -> Option<W> {
        self.map(S::load)
    }

    fn store(working: Option<W>) -> Self {
        working.map(S::store)
    }
}

impl<V, W, S: Stored<V>, T: Stored<W>> Stored<(V, W)> for (S, T) {
    fn load(self) -> (V, W) {
        (self.0.load(), self.1.load())
    }

    fn store((first, second): (V, W)) -> Self {
        (S::store(first), T::store(second))
    }
}

/// Converts an existing saved struct to and from a working struct with the same fields. A working field
/// with another name is written `saved as working`.
macro_rules! map_fields {
    ($stored:ty => $working:ty { $($field:ident $(as $renamed:ident)?),* $(,)? }) => {
        impl $crate::format::Stored<$working> for $stored {
            fn load(self) -> $working {
                type Working = $working;
                map_fields!(@load self, Working {} $($field $(as $renamed)?,)*)
            }

            fn store(working: $working) -> Self {
                Self { $($field: $crate::format::Stored::store(map_fields!(@get working, $($renamed)? $field)),)* }
            }
        }
    };
    (@get $value:ident, $field:ident $($unused:ident)?) => { $value.$field };
    (@load $stored:ident, $working:ident { $($done:tt)* }) => { $working { $($done)* } };
    (@load $stored:ident, $working:ident { $($done:tt)* } $field:ident, $($rest:tt)*) => {
        map_fields!(@load $stored, $working { $($done)* } $field as $field, $($rest)*)
    };
    (@load $stored:ident, $working:ident { $($done:tt)* } $field:ident as $renamed:ident, $($rest:tt)*) => {
        map_fields!(@load $stored, $working { $($done)* $renamed: $crate::format::Stored::load($stored.$field), } $($rest)*)
    };
}

/// Converts an existing saved enum to and from a working enum. Variants are `Saved(fields) as Working`.
macro_rules! map_variants {
    ($stored:ty => $working:ty { $($variant:ident $(($($field:ident),*))? as $renamed:ident),* $(,)? }) => {
        impl $crate::format::Stored<$working> for $stored {
            fn load(self) -> $working {
                type Working = $working;
                match self {
                    $(Self::$variant $(($($field),*))? =>
                        Working::$renamed $(($($crate::format::Stored::load($field)),*))?,)*
                }
            }

            fn store(working: $working) -> Self {
                type Working = $working;
                match working {
                    $(Working::$renamed $(($($field),*))? =>
                        Self::$variant $(($($crate::format::Stored::store($field)),*))?,)*
                }
            }
        }
    };
}

/// Declares saved structs, each with its conversion to and from a working struct with the same fields.
macro_rules! stored_structs {
    ($($name:ident => $working:ty { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $(pub $field: $type,)*
        }
        map_fields!($name => $working { $($field),* });
    )*};
}

/// Declares saved structs of an earlier format, which are only read and migrated. Other saved fields are skipped.
macro_rules! frozen_structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(serde::Deserialize)]
        pub struct $name {
            $(pub $field: $type,)*
        }
    )*};
}
